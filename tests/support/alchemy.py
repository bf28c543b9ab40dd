"""SQLAlchemy on each driver. Tests are written once, against the sync session beneath any."""

from contextlib import contextmanager

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from stripe_inbox._core.loop import wait_for
from stripe_inbox.contrib.sqlalchemy import SQLAlchemy
from tests.keys.shop import GRANT, Shop

NAMES = ("psycopg", "psycopg2", "asyncpg", "psycopg_async")


class Base(DeclarativeBase):
    pass


class Grant(Base):
    __tablename__ = "grants"
    customer: Mapped[str] = mapped_column(primary_key=True)
    credits: Mapped[int]


def url_of(dsn, driver):
    login = conninfo_to_dict(dsn)
    parts = [login[name] for name in ("user", "password", "host")]
    return URL.create(f"postgresql+{driver}", *parts, int(login["port"]), login["dbname"])


def sessions_at(url, **options):
    if "async" in url.drivername:
        return async_sessionmaker(create_async_engine(url, **options))
    return sessionmaker(create_engine(url, **options))


@contextmanager
def store_on(database, driver, **options):
    store = SQLAlchemy(sessions_at(url_of(database.dsn, driver), **options))
    try:
        yield store
    finally:
        store.close()


def within(session, work):
    if isinstance(session, AsyncSession):
        return wait_for(session.run_sync(work))
    return work(session)


class AlchemyShop(Shop):
    def credit(self, op):
        """As service code would, it commits."""
        within(op.session, lambda session: (session.execute(text(GRANT)), session.commit()))
