"""Shared by the web app and the handlers."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stripe_inbox.contrib.sqlalchemy import add_tables


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    token_hash: Mapped[str] = mapped_column(unique=True)
    credits: Mapped[int] = mapped_column(default=0)


class Subscription(Base):
    """Written by the inbox. The web app only reads it."""

    __table__ = add_tables(Base.metadata).subscriptions
