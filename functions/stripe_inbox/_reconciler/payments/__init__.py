"""Stripe's payments beside the inbox's keys and rows. No code of the user's runs here.

`listing` reads payments from Stripe, `judge` reads what the inbox has of them, and `verdict` says
what became of each. `backfill` and `fulfil` bring in those that are owed, through `fetched`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from stripe_inbox._clients.stripe import Pages
from stripe_inbox._core.clock import from_millis
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import KeyStore
from stripe_inbox._keys.first_deployed import first_deployed
from stripe_inbox._keys.memory import Memory
from stripe_inbox._pipeline.dispatch import Dispatcher


@dataclass(frozen=True)
class Books:
    """Access to both sides of a comparison: Stripe's objects, and the inbox's keys and rows."""

    app: Manifest
    pages: Pages
    inbox: Inbox
    reader: InboxReader
    control: Control
    dispatcher: Dispatcher
    keys_of: Callable[[str], KeyStore | None]  # by operation; None to go by the rows alone
    threads: int = 1

    @cached_property
    def cut_over(self) -> datetime:
        return self.reader.cut_over(self.inbox.settings)

    @cached_property
    def held(self) -> dict[str, str]:
        """Why each held operation is held. Its keys say nothing of what it has done."""
        return Memory(self.control, self.reader).conflicts(self.app)

    @cached_property
    def released_at(self) -> dict[str, datetime]:
        """When each operation was released from a hold. Its keys do not cover what came before."""
        known = Memory(self.control, self.reader).read()
        return {
            name: from_millis(known[each.key_name].released_at)
            for name, each in self.app.operations.items()
            if each.key_name in known and known[each.key_name].released_at
        }

    @cached_property
    def first_deployed(self) -> dict[str, datetime]:
        """When each operation was added, if it was not there from the start."""
        return first_deployed(self.control, self.app)

    def may_have_other_keys(self, operation: str, at: datetime) -> bool:
        """Whether its work of that time may be under keys that it no longer sees."""
        return operation in self.held or self.is_before_release(operation, at)

    def is_before_release(self, operation: str, at: datetime) -> bool:
        return operation in self.released_at and at <= self.released_at[operation]

    def now(self) -> datetime:
        return self.pages.clock.now()

    def retained_since(self) -> datetime:
        """Rows from before this time may have expired."""
        return self.now() - self.inbox.settings.retention
