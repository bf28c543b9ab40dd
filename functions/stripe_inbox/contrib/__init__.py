"""Stores for the ORMs that an app may already use: Django and SQLAlchemy."""
