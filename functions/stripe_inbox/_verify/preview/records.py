"""What was really granted: by the user's own file, or by the inbox's ledgers."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from stripe_inbox._clients.stripe_reads import path_of
from stripe_inbox._core.facts import SUBSCRIPTION, kind_of
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, StoredLedgers, state_name
from stripe_inbox._payments.objects import CHARGE, INVOICE, PaymentObjects
from stripe_inbox._payments.shares import shares_of
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._verify.preview.account_copy import AccountCopy
from stripe_inbox._verify.preview.comparison import Recorded
from stripe_inbox.errors import ConfigurationError, RetryLater, StripeInboxError


class Grant(NamedTuple):
    """One row of the user's records."""

    object_id: str
    credits: int
    owner: str | None = None


def kind_in_payment(object_id: str) -> str | None:
    """The kind of object that an id is of, if it belongs to a single payment."""
    if object_id.startswith(("ch_", "py_")):
        return CHARGE
    return None if (kind := kind_of(object_id)) == SUBSCRIPTION.object else kind


class Records(Protocol):
    def of(self, payments: Sequence[str]) -> dict[str, Recorded]:
        """The records of those of these payments that have one."""

    def without(self, is_paid: Callable[[str], bool]) -> Iterator[tuple[str, Recorded]]:
        """The records for which Stripe has no payment."""

    def is_anothers(self, payment: str, at: int) -> bool:
        """Whether an earlier system granted this, so that no proration could take from it."""


class FileRecords:
    def __init__(
        self, database: sqlite3.Connection, account: AccountCopy, grants: Iterable[Grant]
    ) -> None:
        self._database, self._account, self._is_resolved = database, account, False
        database.executescript("""
            CREATE TABLE given (object_id, credits, owner);
            CREATE TABLE grants (payment, credits, owner);
            CREATE INDEX grants_by_payment ON grants (payment);
        """)
        database.executemany("INSERT INTO given VALUES (?, ?, ?)", grants)

    def of(self, payments: Sequence[str]) -> dict[str, Recorded]:
        self._resolve()
        return {each: record for each in payments if (record := self._record(each))}

    def without(self, is_paid: Callable[[str], bool]) -> Iterator[tuple[str, Recorded]]:
        self._resolve()
        for (payment,) in self._database.execute("SELECT DISTINCT payment FROM grants"):
            if not is_paid(payment) and (record := self._record(payment)):
                yield payment, record

    def is_anothers(self, payment: str, at: int) -> bool:
        return False

    def _record(self, payment: str) -> Recorded | None:
        by_owner, query = Counter[str | None](), "SELECT owner, credits FROM grants WHERE payment=?"
        for owner, credits in self._database.execute(query, (payment,)):
            by_owner[owner] += credits
        owners = [owner for owner, credits in by_owner.items() if owner and credits]
        return Recorded(by_owner.total(), owners) if by_owner else None

    def _resolve(self) -> None:
        """Put each row under the id that its payment goes by, once the account has been copied."""
        if not self._is_resolved:
            for object_id, *rest in self._database.execute("SELECT * FROM given"):
                payment = self._account.pages.patiently(partial(self._payment_of, object_id))
                self._database.execute("INSERT INTO grants VALUES (?, ?, ?)", (payment, *rest))
            self._is_resolved = True

    def _payment_of(self, object_id: str) -> str:
        kind = str(kind_in_payment(object_id))
        if kind == INVOICE or not (found := self._account.find(path_of(kind, object_id))):
            return object_id
        objects = PaymentObjects(self._account.reads(), found)
        try:
            return objects.id or objects.intent_id or object_id
        except RetryLater as wait:
            if isinstance(wait, StripeInboxError):
                raise
            return object_id  # its invoice is still being made


class InboxRecords:
    """The inbox's ledgers, as the records that a preview is compared with.

    `is_whole` says that every payment is previewed. Only then can a ledger with no payment be
    reported, since a ledger has no date to place it in a span.
    """

    def __init__(self, books: Books, name: str, *, is_whole: bool) -> None:
        outline = books.app.operations.get(name)
        store = books.keys_of(name) if outline and outline.group == name else None
        if outline is None or store is None:
            raise ConfigurationError(
                f"The deployed app has no grants called {name!r}, so the inbox has no ledgers to "
                "compare with. Check --stack and --operation, or give --against a file."
            )
        self._books, self._store, self._is_whole = books, store, is_whole
        self._names = (name, *outline.replaces)

    def of(self, payments: Sequence[str]) -> dict[str, Recorded]:
        # The keys are read first: a purchase that commits in between then shows in its ledger.
        keys = {OperationKey.of(name, each).id: each for name in self._names for each in payments}
        records = {keys[each]: Recorded(None) for each in self._store.commits(list(keys))}
        states = self._store.states([state_name(each) for each in payments], LEDGER_FORMAT)
        for payment in payments:
            if record := self._record(payment, states.get(state_name(payment))):
                records[payment] = record
        return records

    def without(self, is_paid: Callable[[str], bool]) -> Iterator[tuple[str, Recorded]]:
        if self._is_whole:
            prefix = state_name("")
            for name, text in self._store.search_states(prefix, prefix, LEDGER_FORMAT):
                payment = name.removeprefix(prefix)
                if not is_paid(payment) and (record := self._record(payment, text)):
                    yield payment, record

    def is_anothers(self, payment: str, at: int) -> bool:
        if record := self.of([payment]).get(payment):
            return record.credits is None
        return at < self._books.cut_over.timestamp()

    def state(self, name: str) -> str | None:
        return self._store.states([name], LEDGER_FORMAT).get(name)

    def _record(self, payment: str, text: str | None) -> Recorded | None:
        ledger = StoredLedgers.load(text).ledger_of(self._names)
        if ledger.purchase is None:
            return None
        shares, owner = shares_of(payment, ledger), ledger.purchase.owner
        owners = [str(owner)] if shares.held and owner is not None else []
        return Recorded(shares.held, owners, shares.dated)
