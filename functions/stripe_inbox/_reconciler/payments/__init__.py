"""Stripe's payments beside the inbox's keys and rows. No code of the user's runs here.

`listing` reads payments from Stripe, `judge` reads what the inbox has of them, and `verdict` says
what became of each. `backfill` and `fulfil` bring in those that are owed, through `fetched`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from stripe_inbox._clients.stripe import Pages
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import KeyStore
from stripe_inbox._pipeline.dispatch import Dispatcher


@dataclass(frozen=True)
class Books:
    """Both sides: Stripe's objects, and the inbox's keys and rows."""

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

    def now(self) -> datetime:
        return self.pages.clock.now()

    def retained_since(self) -> datetime:
        """Rows from before this time may have expired."""
        return self.now() - self.inbox.settings.retention
