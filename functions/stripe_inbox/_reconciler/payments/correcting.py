"""`backfill --adopt` and `--regrant`: choosing the payments, and ordering each one's correction.

The consumer does the work, since only it has the user's code, and it checks each payment again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import count

from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._core import facts
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.manifest import OperationOutline, grants_family
from stripe_inbox._inbox.row import REPLAYED, FetchedBy, HistoryEntry, Row, State
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.corrections import (
    AWAITS_ADOPTION,
    Correction,
    CorrectionOrder,
    may_adopt,
)
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, StoredLedgers, state_name
from stripe_inbox._payments.objects import INTENT
from stripe_inbox._payments.shares import shares_of
from stripe_inbox._pipeline.admit import TooLargeError
from stripe_inbox._reconciler.payments import Books, fetched
from stripe_inbox._reconciler.payments.backfill import (
    Backfill,
    Decision,
    named_payment,
    require_not_held,
)
from stripe_inbox._reconciler.payments.listing import Listing, Span
from stripe_inbox._reconciler.payments.payment import StripePayment
from stripe_inbox._reconciler.payments.scope import to_run
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox.errors import ConfigurationError, NotAllowedError, StripeInboxError

_PATIENCE = timedelta(seconds=60)  # for the next adoption that a dead event waits for


@dataclass
class Tally:
    """What one run found, besides its `Totals`."""

    held: int = 0  # credits, in the ledgers of the payments to regrant
    left_alone: dict[Decision, list[str]] = field(default_factory=lambda: defaultdict(list))
    dead: dict[str, list[str]] = field(default_factory=dict)  # event -> the adoptions it waits for
    replayed: int = 0
    unread_keys: str | None = None  # why; the consumer alone then decides what qualifies


@dataclass
class Correcting:
    """One run of `--adopt` or `--regrant`, which queues a row for each payment to correct.

    It is safe to stop anywhere and to repeat, since it keeps no state but those rows.
    """

    books: Books
    operation: str
    correction: Correction
    ids: Sequence[str] = ()
    span: Span = field(default_factory=Span)
    tally: Tally = field(default_factory=Tally)

    def run(
        self,
        totals: Totals,
        *,
        dry_run: bool,
        per_second: float | None = None,
        progress: Callable[[StripePayment], None] = lambda payment: None,
    ) -> None:
        """Decide on each payment, and queue those to correct.

        `totals` stays right if interrupted.
        """
        self._require_allowed()
        self.tally, dead = Tally(), self._dead_events()
        for payments in self._payments():
            for payment, row_id, decision in self._decide(payments):
                waiting = [row for each in payment.ids.values() for row in dead.get(each, ())]
                is_to_run, started = decision is Decision.RUN and not dry_run, self.books.now()
                with uninterrupted():
                    outcome = self._admit(payment, row_id, waiting) if is_to_run else decision
                    totals.add(payment, outcome)
                    self._note(payment, row_id, outcome, waiting)
                progress(payment)
                if is_to_run and per_second:
                    taken = (self.books.now() - started).total_seconds()
                    self.books.pages.clock.sleep(max(0, 1 / per_second - taken))
        if not dry_run:
            self._replay_dead_events()

    @cached_property
    def _family(self) -> list[OperationOutline]:
        return [self.books.app.operations[name] for name in grants_family(self.operation)]

    def _require_allowed(self) -> None:
        to_run(self.books.app, self.operation)  # names the operations, if this is none of them
        if self.operation not in self.books.app.grants:
            raise ConfigurationError(
                f"--{self.correction} is for a grants, and {self.operation!r} is not one. "
                "Only a grants keeps a ledger of what each payment was worth."
            )
        if self.correction is Correction.REGRANT and not self.ids and self.span.since == EPOCH:
            raise NotAllowedError(
                "--regrant needs ids or --since. With neither, a table of prices that has been "
                "edited would reprice all history."
            )
        require_not_held(self.books, self.operation)

    def _payments(self) -> Iterator[list[StripePayment]]:
        kinds = [fact for fact in facts.PURCHASES if fact.name in self._family[0].facts]
        if self.ids:  # all are read first, so that one mistyped id changes nothing
            named = [named_payment(self.books, self.operation, each, kinds) for each in self.ids]
            yield list({each.id: each for each in named}.values())
            return
        for page in Listing(self.books.pages, kinds, self.span, bare_intents_only=True):
            # A `grants` takes a subscription's session through its invoice.
            yield [each for each in page if each.found.get("mode") in (None, "payment")]

    def _decide(
        self, payments: Sequence[StripePayment]
    ) -> Iterator[tuple[StripePayment, str, Decision]]:
        stored = self._read_store(payments)
        decisions = {each.id: self._by_its_ledger(each, stored) for each in payments}
        rows = self._own_rows([each for each in payments if decisions[each.id] is Decision.RUN])
        for payment in payments:
            row_id, row = rows.get(payment.id, ("", None))
            if row and row.state.is_open:
                yield payment, row_id, Decision.QUEUED
            elif row and row.is_erased:
                yield payment, row_id, Decision.ERASED
            else:
                yield payment, row_id, decisions[payment.id]

    def _read_store(
        self, payments: Sequence[StripePayment]
    ) -> dict[str, tuple[Ledger, list[Commit]]] | None:
        """Each payment's ledger and the commits of its keys. None if they cannot be read."""
        names = self._family[0].key_names
        keys = {each.id: list(self._key_ids(each, names)) for each in payments}
        try:
            if self.tally.unread_keys or not (store := self.books.keys_of(self.operation)):
                return None
            commits = store.commits([key for own in keys.values() for key in own])
            states = store.states([state_name(each) for each in keys], LEDGER_FORMAT)
        except StripeInboxError as error:
            self.tally.unread_keys = str(error)
            return None
        return {
            each: (
                StoredLedgers.load(states.get(state_name(each))).ledger_of(names),
                [commits[key] for key in own if key in commits],
            )
            for each, own in keys.items()
        }

    def _key_ids(self, payment: StripePayment, names: Sequence[str]) -> Iterator[str]:
        ids = {payment.id, *(each for kind, each in payment.aliases.items() if kind != INTENT)}
        if self.correction is Correction.ADOPT:
            yield from (OperationKey.of(name, each).id for name in names for each in ids)

    def _by_its_ledger(
        self, payment: StripePayment, stored: Mapping[str, tuple[Ledger, list[Commit]]] | None
    ) -> Decision:
        if stored is None:
            return Decision.RUN
        ledger, commits = stored[payment.id]
        if self.correction is Correction.REGRANT:
            if ledger.purchase is None or ledger.is_owner_erased:
                return Decision.ERASED if ledger.purchase else Decision.NO_LEDGER
            self.tally.held += shares_of(payment.id, ledger).held
            return Decision.RUN
        if ledger.purchase:
            return Decision.DONE
        is_closed = any(each.is_closed for each in commits)
        if may_adopt(
            has_key=any(not each.is_closed for each in commits),
            is_closed=is_closed,
            is_named=bool(self.ids),
            is_before_cut_over=payment.at < self.books.cut_over,
        ):
            return Decision.RUN
        return Decision.CLOSED if is_closed else Decision.NO_KEY

    def _own_rows(self, payments: Sequence[StripePayment]) -> dict[str, tuple[str, Row | None]]:
        """For each payment, the first of its numbered rows that can still run, or be made."""
        found: dict[str, tuple[str, Row | None]] = {}
        for number in count():
            ids = {
                each.id: fetched.correction_id(self.operation, self.correction, each.id, number)
                for each in payments
                if each.id not in found
            }
            if not ids:
                break
            rows = {row.id: row for row in self.books.reader.summaries(list(ids.values()))}
            for payment, row_id in ids.items():
                row = rows.get(row_id)
                # Adopting again would store the owner who was erased.
                is_last = row and row.is_erased and self.correction is Correction.ADOPT
                if row is None or row.state.is_open or is_last or fetched.would_run(row):
                    found[payment] = row_id, row
        return found

    def _admit(self, payment: StripePayment, row_id: str, dead: Sequence[Row]) -> Decision:
        turned = {str(row.object_id) for row in dead if self._reports_a_turn(row)}
        order = CorrectionOrder(
            self.books.inbox.new_token(),
            int(payment.read_at.timestamp()),
            bool(self.ids),
            sorted(turned),
        )
        fields = {"type": self.correction.event_type} | order.as_fields()
        try:
            fetched.admit_fetched(
                self.books, row_id, payment, self._family[-1:], FetchedBy.BACKFILL, fields
            )
        except TooLargeError:
            return Decision.TOO_LARGE
        return Decision.RUN

    def _reports_a_turn(self, row: Row) -> bool:
        """Whether this event says that a dispute has closed, or that a reversal was undone."""
        if facts.kind_of(str(row.object_id)) == facts.DISPUTE_LOST.object:
            return not row.fetched_by and snapshot_twin(row.type) == "charge.dispute.closed"
        return not row.fetched_by and self._family[-1].record_in(row.operations) is not None

    def _note(
        self, payment: StripePayment, row_id: str, outcome: Decision, dead: Sequence[Row]
    ) -> None:
        if outcome in (Decision.RUN, Decision.QUEUED, Decision.DONE):
            for row in dead:
                self.tally.dead.setdefault(row.id, []).extend(filter(None, [row_id]))
        else:
            self.tally.left_alone[outcome].append(payment.id)

    def _dead_events(self) -> dict[str, list[Row]]:
        """The dead events that wait only for an adoption, by each object that they are about."""
        found = defaultdict(list)
        if self.correction is Correction.ADOPT:
            names = {name for each in self._family for name in each.names}
            for row in InboxSearch(self.books.reader).rows(Query(state=State.DEAD)):
                errors = [
                    each.error.message if each.error and each.name in names else ""
                    for each in row.operations.values()
                    if not each.outcome.is_done
                ]
                if errors and all(AWAITS_ADOPTION in (each or "") for each in errors):
                    for each in filter(None, {row.object_id, *row.related}):
                        found[each].append(row)
        return found

    def _replay_dead_events(self) -> None:
        """Finish each dead event once its payment is adopted, which has applied it already."""
        books, waiting = self.books, dict(self.tally.dead)
        give_up_at = books.now() + _PATIENCE
        while waiting:
            orders = books.reader.summaries([each for ids in waiting.values() for each in ids])
            still_open = {row.id for row in orders if row.state.is_open}
            adopted = {row.id for row in orders if row.state.is_finished}
            over = [event for event, ids in waiting.items() if still_open.isdisjoint(ids)]
            for row in books.reader.summaries(over):
                if row.state is State.DEAD and adopted.issuperset(waiting[row.id]):
                    entry = HistoryEntry(books.now(), REPLAYED, by=FetchedBy.BACKFILL.value)
                    if reopened := books.inbox.reopen(row, entry):
                        books.dispatcher.dispatch([reopened])
                        self.tally.replayed += 1
            for event in over:
                del waiting[event]
                give_up_at = books.now() + _PATIENCE
            if not waiting or books.now() >= give_up_at or books.control.pauses().active:
                return
            books.pages.clock.sleep(1)


def job_for(
    books: Books,
    operation: str,
    ids: Sequence[str],
    span: Span,
    *,
    before_cut_over: bool,
    adopt: bool,
    regrant: bool,
) -> Backfill | Correcting:
    """What `backfill` does with these options."""
    if before_cut_over + adopt + regrant > 1:
        raise NotAllowedError(
            "Give only one of --before-cut-over, --adopt and --regrant. The first grants for old "
            "payments, the second records that they were granted, and the third values them again."
        )
    if adopt or regrant:
        correction = Correction.ADOPT if adopt else Correction.REGRANT
        return Correcting(books, operation, correction, ids, span)
    return Backfill(books, operation, ids, span, before_cut_over)
