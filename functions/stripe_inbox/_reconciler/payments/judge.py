"""What became of each payment, from the keys and the rows.

It judges from the money's side, and never runs the user's conditions: those are what it must catch.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import CLOSED, OperationRecord, Outcome, Row, State
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.closed import ClosedPayments
from stripe_inbox._reconciler.payments.payment import Effect, Finding, Payment, PaymentState
from stripe_inbox._reconciler.payments.scope import MONEY, Scope
from stripe_inbox.billing._grants import NOT_OUR_SALE
from stripe_inbox.errors import StripeInboxError

DONE, SKIPPED, PENDING, FAILED, UNEXPLAINED, MISSING = PaymentState

# Of one operation's rows, the most hopeful speaks. Of a payment's operations, unfinished work goes
# before finished, and a `Skip` is no reason for an operation that never saw its event.
_AMONG_ROWS = (DONE, PENDING, FAILED, SKIPPED, UNEXPLAINED)
_AMONG_OPERATIONS = (FAILED, PENDING, DONE, MISSING, SKIPPED, UNEXPLAINED)
_COMMITTED = (Outcome.COMMITTED, Outcome.DUPLICATE)
_MONEY_TYPES = {each for fact in MONEY for each in fact.types}


class _Duty(NamedTuple):
    operation: str
    object_id: str  # the first of the payment's objects that the operation is for


@dataclass
class Judge:
    books: Books
    scope: Scope
    unread_keys: dict[str, str] = field(default_factory=dict)  # operation -> why
    # These two are about the rows in hand.
    _skipped_early: set[str] = field(default_factory=set)
    _winners: dict[str, Row] = field(default_factory=dict)

    def judge(self, payments: Sequence[Payment], own_rows: Sequence[str] = ()) -> list[Finding]:
        """`own_rows` were written a moment ago, and the index may not have them yet."""
        duties = [self._duties(payment) for payment in payments]
        commits = self._commits(payments, duties)
        # A key names the event that won it, so only an object with no key costs a query.
        row_ids = [[c.event_id for c in found.values() if c.event_id] for found in commits]
        unkeyed = [
            p for p, found in enumerate(commits) if own_rows or _has_unkeyed(duties[p], found)
        ]
        for place, ids in zip(
            unkeyed, self._ids_about([payments[p] for p in unkeyed]), strict=True
        ):
            row_ids[place] = [*own_rows, *ids, *row_ids[place]]
        wanted = [row_id for ids in row_ids for row_id in ids]
        rows = {row.id: row for row in self.books.reader.summaries(wanted)}
        self._skipped_early = self._early_skips(rows.values())
        winners = {r.winner for row in rows.values() for r in row.operations.values() if r.winner}
        unread = self.books.reader.summaries(sorted(winners - rows.keys()))
        self._winners = rows | {row.id: row for row in unread}
        findings = [
            self._finding(payment, owed, found, [rows[each] for each in ids if each in rows])
            for payment, owed, found, ids in zip(payments, duties, commits, row_ids, strict=True)
        ]
        undone = (each.payment for each in findings if each.state is not DONE)
        closed = ClosedPayments(self.books.control).reasons(
            each for payment in undone for each in payment.ids.values()
        )
        return [_unless_closed(finding, closed) for finding in findings]

    def _duties(self, payment: Payment) -> list[_Duty]:
        facts = (f for f in self.scope if f is payment.fact or f.object in payment.aliases)
        duties: dict[str, _Duty] = {}
        for fact in sorted(facts, key=lambda fact: fact is not payment.fact):
            for name in (each.name for each in self.scope[fact]):
                duties.setdefault(name, _Duty(name, payment.ids[fact.object]))
        fulfilling = [duty for name, duty in duties.items() if self._outline(name).fulfils]
        return fulfilling or list(duties.values())

    def _commits(
        self, payments: Sequence[Payment], duties: Sequence[list[_Duty]]
    ) -> list[dict[str, Commit]]:
        """For each payment, by operation."""
        wanted = defaultdict[str, list[tuple[int, str]]](list)
        for place, (payment, owed) in enumerate(zip(payments, duties, strict=True)):
            for operation, object_id in owed:
                outline = self._outline(operation)
                ids = [object_id] if outline.keyed_on_id else payment.ids.values()
                names = outline.key_names
                wanted[operation] += [(place, OperationKey.of(n, i).id) for n in names for i in ids]
        commits: list[dict[str, Commit]] = [{} for _ in payments]
        for operation, keys in wanted.items():
            found = self._read_keys(operation, [key_id for _, key_id in keys])
            for place, key_id in keys:
                if key_id in found:
                    commits[place].setdefault(operation, found[key_id])
        return commits

    def _read_keys(self, operation: str, key_ids: list[str]) -> dict[str, Commit]:
        try:
            if operation not in self.unread_keys and (keys := self.books.keys_of(operation)):
                return keys.commits(key_ids)
        except StripeInboxError as error:  # the rows can still show all but an imported key
            self.unread_keys[operation] = str(error)
        return {}

    def _ids_about(self, payments: Sequence[Payment]) -> Iterable[list[str]]:
        search = InboxSearch(self.books.reader)

        def row_ids(payment: Payment) -> list[str]:
            kinds = {payment.fact.object, *(fact.object for fact in self.scope)}
            objects = (each for kind, each in payment.ids.items() if kind in kinds)
            return [row_id for each in objects for row_id in search.ids_about(each)]

        if self.books.threads == 1 or len(payments) <= 1:
            return map(row_ids, payments)
        with ThreadPoolExecutor(self.books.threads) as pool:
            return list(pool.map(row_ids, payments))

    def _early_skips(self, rows: Iterable[Row]) -> set[str]:
        """A `Skip` of a session that was still unpaid is no reason, now that it has been paid."""
        facts = {
            row.id: fact
            for row in rows
            for name, record in row.operations.items()
            if record.outcome is Outcome.SKIPPED and not self._has_trigger(name)
            for fact in self.scope
            if fact.lag and row.type in fact.types
        }
        bodies = self.books.reader.bodies(facts).items()
        objects = ((i, Envelope.parse(payload.decompress(body)).object) for i, body in bodies)
        return {row_id for row_id, found in objects if found and not facts[row_id].holds(found)}

    def _finding(
        self, payment: Payment, duties: list[_Duty], commits: dict[str, Commit], rows: list[Row]
    ) -> Finding:
        effects = [self._effect(payment, d, commits.get(d.operation), rows) for d in duties]
        owner = next(filter(None, (row.owner for row in rows)), None)
        if not self.books.app.has_owners:
            owner = payment.customer
        worst = min(effects, key=lambda effect: _AMONG_OPERATIONS.index(effect.state))
        if worst.state is MISSING:
            worst = next((effect for effect in effects if effect.is_closed), worst)
        return Finding(payment, worst.state, worst.reason, effects, owner, worst.is_closed)

    def _effect(
        self, payment: Payment, duty: _Duty, commit: Commit | None, rows: list[Row]
    ) -> Effect:
        if commit:
            reason = None if commit.event_id else "Its key was imported."
            return Effect(*duty, DONE, commit.event_id, reason, commit.result)
        seen = [effect for row in rows for effect in self._seen_on(row, duty)]
        if not seen:
            return Effect(*duty, MISSING, reason=self._why_missing(payment, duty))
        seen.sort(key=lambda effect: not (effect.result or effect.is_anothers))  # these say more
        best = min(seen, key=lambda effect: _AMONG_ROWS.index(effect.state))
        closed = (effect for effect in seen if effect.is_closed)
        return best if best.state is DONE else next(closed, best)

    def _seen_on(self, row: Row, duty: _Duty) -> Iterator[Effect]:
        name, operation = duty.operation, self._outline(duty.operation)
        for each in operation.names:
            done = row.operations.get(each)
            if done and done.outcome in _COMMITTED:
                doubt = self._doubt(row, done, name)
                yield Effect(*duty, UNEXPLAINED if doubt else DONE, row.id, doubt, done.result)
        if not operation.takes(row.type):
            return
        record = operation.record_in(row.operations)
        if gone := None if record else self._done_by_one_that_is_gone(row):
            reason = f"{gone} handled it, and is gone. Run {name} only if that is owed as well."
            yield Effect(*duty, UNEXPLAINED, row.id, reason, is_anothers=True)
        if not operation.is_for(row):
            return
        if record and record.outcome is Outcome.SKIPPED:
            doubt = self._doubt(row, record, name)
            reason = doubt or record.reason or "Its handler skipped it."
            yield Effect(*duty, UNEXPLAINED if doubt else SKIPPED, row.id, reason)
        elif row.state.is_open:
            yield Effect(*duty, PENDING, row.id, f"Its event is {row.state}.")
        elif row.state is State.DEAD:
            error = (record and record.error) or row.error
            yield Effect(
                *duty, FAILED, row.id, f"Its event is dead: {error and error.error_class}."
            )
        elif row.is_closed and (record or not row.operations):  # not for another's failure
            said = [entry.detail for entry in row.history if entry.what == CLOSED]
            yield Effect(*duty, SKIPPED, row.id, _closed_for(said[-1]), is_closed=True)
        elif row.object_id == duty.object_id:
            reason = f"The app saw it, and {name} did not apply. Check its on= and when=."
            yield Effect(*duty, UNEXPLAINED, row.id, reason)

    def _doubt(self, row: Row, record: OperationRecord, name: str) -> str | None:
        """Why this commit, duplicate or `Skip` does not account for the payment."""
        is_skip, has_trigger = record.outcome is Outcome.SKIPPED, self._has_trigger(name)
        is_early = row.id in self._skipped_early and is_skip
        if not has_trigger and (is_early or snapshot_twin(row.type) not in _MONEY_TYPES):
            did = "skipped" if is_skip else "handled"
            return f"{name} {did} it before the money had moved, and has not seen it since."
        if is_skip and record.reason == NOT_OUR_SALE:  # only the account's own are listed
            return (
                "It was taken for a connected account's. For an organization's thin events, store "
                "the API key with this account's id after it, as in rk_...@acct_123."
            )
        winner = self._winners.get(record.winner or "")
        theirs, ours = winner and winner.object_id, row.object_id
        if theirs and ours and theirs != ours and kind_of(theirs) == kind_of(ours):
            return f"{name} did not run: {theirs} had used its key. Give each payment its own."
        return None

    def _done_by_one_that_is_gone(self, row: Row) -> str | None:
        done = (name for name, record in row.operations.items() if record.outcome in _COMMITTED)
        return next((name for name in done if name not in self._known_names), None)

    @cached_property
    def _known_names(self) -> set[str]:
        return {name for each in self.books.app.operations.values() for name in each.names}

    def _outline(self, name: str) -> OperationOutline:
        return self.books.app.operations[name]

    def _has_trigger(self, name: str) -> bool:
        return name in self.books.app.operations and bool(self._outline(name).facts)

    def _why_missing(self, payment: Payment, duty: _Duty) -> str:
        books, unread = self.books, duty.operation in self.unread_keys
        reason = f"No event reached {duty.operation}, and "
        reason += "its keys could not be read." if unread else "it has no key."
        if payment.at < books.cut_over:
            return f"{reason} It is from before the cut-over: an earlier system may have done it."
        if books.is_past_retention(payment.at):
            return f"{reason} It is past the retention, so a Skip may have expired."
        return reason


def _has_unkeyed(duties: Sequence[_Duty], commits: Mapping[str, Commit]) -> bool:
    keyed = {duty.object_id for duty in duties if duty.operation in commits}
    return any(duty.object_id not in keyed for duty in duties)


def _unless_closed(finding: Finding, closed: Mapping[str, str | None]) -> Finding:
    reasons = [closed[each] for each in finding.payment.ids.values() if each in closed]
    if not reasons:
        return finding
    return replace(finding, state=SKIPPED, reason=_closed_for(reasons[0]), is_closed=True)


def _closed_for(reason: str | None) -> str:
    return f"Closed by a person: {reason}" if reason else "Closed by a person."
