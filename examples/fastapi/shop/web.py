"""The web app. It has no webhook: it reads what the inbox has committed."""

import os
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from sqlalchemy import make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from shop import accounts
from shop.models import Base, User
from stripe_inbox import Client, Fulfilment


@asynccontextmanager
async def lifespan(api: FastAPI):
    url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+asyncpg")
    api.state.engine = engine = create_async_engine(url)
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)  # or Alembic, from the same metadata
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)
inbox = Client(stack="Shop")


async def open_session(request: Request):
    async with AsyncSession(request.app.state.engine) as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]


async def signed_in(session: Session, token: Annotated[str, Cookie()] = "") -> User:
    token_hash = sha256(token.encode()).hexdigest()
    if user := await session.scalar(select(User).where(User.token_hash == token_hash)):
        return user
    raise HTTPException(401, "Sign in first.")


SignedIn = Annotated[User, Depends(signed_in)]


def fulfil(session_id: str, user: SignedIn) -> Fulfilment:
    """It blocks, so it is no `async def`: FastAPI gives it a thread."""
    return inbox.fulfil(session_id)


@api.get("/success")
async def success(payment: Annotated[Fulfilment, Depends(fulfil)], user: SignedIn, db: Session):
    """Checkout's `success_url`. Anyone can name any session, so it shows their own balance."""
    await db.refresh(user)
    return {"ready": payment.done, "credits": user.credits}


@api.get("/reports")
async def reports(user: SignedIn, db: Session):
    if not await accounts.has_access(db, user.id, "prod_pro"):
        raise HTTPException(402, "Reports are for subscribers.")
    return {"reports": []}
