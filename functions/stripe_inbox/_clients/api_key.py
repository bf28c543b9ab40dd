"""A Stripe API key, and the account that it acts for."""

import re
from dataclasses import dataclass, field
from typing import Self

from stripe_inbox.errors import StripeRequestError

NAME_THE_ACCOUNT = (
    "An organization's key needs the id of this inbox's account after it, as in "
    "sk_org_...@acct_123. Store it so with `stripe-inbox secret --api-key`."
)


@dataclass(frozen=True)
class ApiKey:
    """An API key and any account that it names, stored as `key@account` so they change together."""

    secret: str = field(repr=False)
    own_account: str | None = None

    @classmethod
    def parse(cls, stored: str) -> Self:
        secret, _, account = stored.partition("@")
        return cls(secret, account or None)

    @property
    def is_organizations(self) -> bool:
        return self.secret.startswith("sk_org")

    @property
    def livemode(self) -> bool | None:
        mode = re.match(r"[sr]k_(?:org_)?(live|test)_", self.secret)
        return mode[1] == "live" if mode else None

    def other_account(self, context: str, *, is_snapshot: bool) -> str | None:
        """The connected account of an event that has this `context` and no `account`.

        It is None if the event is our own. An organization's events have a path as their context:
        the member account, and then any connected account.
        """
        if self.own_account:
            return self._below_own(context)
        # A connected account's snapshot would have had `account`.
        is_a_member = "/" not in context and (is_snapshot or self.is_organizations)
        return None if is_a_member else context

    def context_for(self, account: str | None, context: str | None) -> str | None:
        """The `Stripe-Context` to send: a path from the key's holder to the account in question."""
        if not self.is_organizations:
            return context and self._below_own(context)
        if context and context != account:
            return context
        if self.own_account is None:
            refusal = StripeRequestError(NAME_THE_ACCOUNT)
            refusal.is_about_the_key = True
            raise refusal
        return f"{self.own_account}/{account}" if account else self.own_account

    def _below_own(self, context: str) -> str | None:
        first, _, rest = context.partition("/")
        return (rest or None) if first == self.own_account else context
