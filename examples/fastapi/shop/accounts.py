"""Ordinary service code. It commits, and knows nothing of webhooks."""

import time

from sqlalchemy import exists, or_, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from shop.models import Subscription, User


async def add_credits(session: AsyncSession, user_id: int, amount: int) -> None:
    # Added up by the database: two payments of one user can be handled at once.
    change = update(User).where(User.id == user_id).values(credits=User.credits + amount)
    (await session.execute(change.returning(User.id))).one()  # raises if there is no such user
    await session.commit()


async def has_access(session: AsyncSession, user_id: int, product: str) -> bool:
    subscribed = exists().where(
        Subscription.owner == str(user_id),
        Subscription.product == product,
        Subscription.account.is_(None),
        Subscription.status.in_(["active", "trialing", "past_due"]),
        Subscription.pause_collection.is_(None),
        or_(Subscription.cancel_at.is_(None), Subscription.cancel_at > int(time.time())),
    )
    return bool(await session.scalar(select(subscribed)))
