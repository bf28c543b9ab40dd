"""The migrations that make our tables in a Django project."""
