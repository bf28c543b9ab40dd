"""What runs in Lambda: credits that follow the money, and who is subscribed."""

from sqlalchemy import event
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from shop import accounts
from stripe_inbox import App, Operation, billing
from stripe_inbox.contrib.sqlalchemy import SQLAlchemy

CREDITS_BY_PRICE = {"price_pro": 2000, "price_top_up": 500}

# Not the web app's engine: an async one works on a single event loop.
engine = create_async_engine("postgresql+asyncpg://", connect_args={"timeout": 5})
app = App(
    store=SQLAlchemy(async_sessionmaker(engine)),
    owner=lambda event: billing.reference(event, "user_id"),
)
billing.track_subscriptions(app, store=app.store)


@event.listens_for(engine.sync_engine, "do_connect")
def log_in(dialect, record, arguments, parameters) -> None:
    arguments[:] = [app.secret("database", fresh=True)]


@billing.grants(app, "credits", worth=billing.by_price(CREDITS_BY_PRICE))
async def move_credits(change: billing.Change, op: Operation) -> None:
    await accounts.add_credits(op.session, int(change.owner), change.amount)
