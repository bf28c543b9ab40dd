"""Reading what the inbox knows about payments, a page of them at a time, for their `verdict`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.facts import PURCHASES, SUBSCRIPTION, Json
from stripe_inbox._core.manifest import TRACKER, OperationOutline
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.closed import ClosedPayments, Closure
from stripe_inbox._inbox.row import Outcome, Row
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys import Commit, KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.duties import Duty, duties_of
from stripe_inbox._reconciler.payments.ledgers import (
    copied_ledger,
    payment_of_ledger,
    stored_ledgers,
)
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import UNDOINGS, Scope
from stripe_inbox._reconciler.payments.subscriptions import difference, subscription_verdict
from stripe_inbox._reconciler.payments.verdict import (
    COMMITTED,
    Evidence,
    may_have_skipped_early,
    verdict,
)
from stripe_inbox.errors import StripeInboxError

_Read = TypeVar("_Read")


@dataclass
class Judge:
    """Reads the inbox's evidence about a page of payments, and gives each its verdict.

    A page of payments that all took effect costs two reads: their keys, and the winning rows. A
    `grants` adds a third, for the ledgers.
    """

    books: Books
    scope: Scope
    unread_keys: dict[str, str] = field(default_factory=dict)  # operation -> why
    excuses_newcomers: bool = False  # an operation is not owed what came before it was deployed

    def judge(
        self, payments: Sequence[StripePayment], own_rows: Sequence[str] = ()
    ) -> list[Finding]:
        """Return a finding for each payment, in order.

        `own_rows` are the ids of rows that were written a moment ago, which the index may not have
        yet.
        """
        app, duties = self.books.app, [duties_of(payment, self.scope) for payment in payments]
        cases = list(zip(payments, duties, self._read(payments, duties, own_rows), strict=True))
        findings = [verdict(payment, owed, evidence, app) for payment, owed, evidence in cases]

        # Closing does not undo an effect, so it is looked up only for the other payments.
        undone = (each.payment for each in findings if each.state is not PaymentState.DONE)
        ids = (each for payment in undone for each in payment.ids.values())
        closures = ClosedPayments(self.books.control).closures(ids)
        for place, (payment, owed, evidence) in enumerate(cases):
            if closed := _closed_whole(findings[place], owed, closures):
                findings[place] = verdict(payment, owed, replace(evidence, closed=closed), app)
        return findings

    def can_read(self, operation: str) -> bool:
        """Whether the operation's store is in reach, as far as is known so far."""
        return bool(self._ask(operation, lambda keys: True))

    def judge_subscriptions(self, subscriptions: Sequence[StripePayment]) -> list[Finding]:
        """Compare subscriptions with the tracker's state. Empty if its store cannot be read."""
        customers = {each.id: each.customer for each in subscriptions if each.customer}
        states = self._ask(TRACKER, lambda keys: keys.subscription_states(customers))
        if states is None:
            return []
        findings, search = [], InboxSearch(self.books.reader)
        for each in subscriptions:
            stored = states.get(each.id)
            # One that the tracker never saw may be an earlier system's, or its rows have expired.
            is_owed = each.at >= max(
                self.books.cut_over,
                self.books.retained_since(),
                self.books.first_deployed.get(TRACKER, self.books.cut_over),
            )
            if each.customer and (stored or is_owed):
                ids = list(search.ids_about(each.id)) if difference(each, stored) else []
                rows = self.books.reader.summaries(ids)
                findings.append(subscription_verdict(each, stored, rows))
        return findings

    def _read(
        self,
        payments: Sequence[StripePayment],
        duties: Sequence[list[Duty]],
        own_rows: Sequence[str],
    ) -> list[Evidence]:
        commits, row_ids = self._commits(payments, duties)
        ledgers = self._ledgers(payments, commits)
        # A key names the event that won it, so most payments that have their keys cost no query.
        to_search = [
            place
            for place, payment in enumerate(payments)
            if own_rows or self._needs_rows(payment, duties[place], commits[place])
        ]
        searched = self._ids_about([payments[place] for place in to_search])
        for place, ids in zip(to_search, searched, strict=True):
            row_ids[place] = [*own_rows, *ids, *row_ids[place]]
        wanted = [row_id for ids in row_ids for row_id in ids]
        by_id = {row.id: row for row in self.books.reader.summaries(wanted)}
        rows = [[by_id[each] for each in dict.fromkeys(ids) if each in by_id] for ids in row_ids]

        for place, payment in enumerate(payments):
            for part, _ in duties[place] if payment.fact not in PURCHASES else ():
                is_unread = part.group and part.group not in ledgers[place]
                if is_unread and (copy := copied_ledger(self.books.app, part, rows[place])):
                    ledgers[place][part.public_name] = copy
        keys_gone = self._keys_gone(payments, duties, commits, rows)
        shared = Evidence(
            unread_keys=self.unread_keys.keys(),
            winners=self._winners(by_id),
            event_objects=self._event_objects(payments, rows),
            first_deployed=self.books.first_deployed if self.excuses_newcomers else {},
            cut_over=self.books.cut_over,
            retained_since=self.books.retained_since(),
        )
        return [
            replace(shared, commits=found, rows=own, ledgers=kept, keys_gone=gone)
            for found, own, kept, gone in zip(commits, rows, ledgers, keys_gone, strict=True)
        ]

    def _needs_rows(
        self, payment: StripePayment, duties: Sequence[Duty], commits: Mapping[str, Commit]
    ) -> bool:
        used = {name for name, commit in commits.items() if not commit.is_closed}
        if payment.fact in UNDOINGS:  # with no key, nothing was taken that must be given back
            # A store that cannot be read shows no key, and that of a revision is not an id.
            parts = (each.operation for each in duties)
            may_have_taken = bool(used) or payment.pays_out_a_note
            return may_have_taken or any(o.in_postgres or not o.keyed_on_id for o in parts)
        # A dispute can turn again, and an open event then explains a ledger that is behind.
        return bool(payment.fact.object == "dispute" or {d.operation.name for d in duties} - used)

    def _commits(
        self, payments: Sequence[StripePayment], duties: Sequence[list[Duty]]
    ) -> tuple[list[dict[str, Commit]], list[list[str]]]:
        """For each payment: its commit by operation, and every event that won a key of it."""
        wanted = defaultdict[str, list[tuple[int, str]]](list)
        for place, (payment, owed) in enumerate(zip(payments, duties, strict=True)):
            for operation, object_id in owed:
                ids = [object_id] if operation.keyed_on_id else payment.ids.values()
                keys = (OperationKey.of(name, i) for name in operation.key_names for i in ids)
                wanted[operation.name] += [(place, key.id) for key in keys]
        commits: list[dict[str, Commit]] = [{} for _ in payments]
        event_ids: list[list[str]] = [[] for _ in payments]
        for name, places in wanted.items():
            found = self._read_keys(name, [key_id for _, key_id in places]) or {}
            for place, commit in ((p, found[key_id]) for p, key_id in places if key_id in found):
                event_ids[place] += filter(None, [commit.event_id])
                if name not in commits[place] or commits[place][name].is_closed:
                    commits[place][name] = commit
        return commits, event_ids

    def _ledgers(
        self, payments: Sequence[StripePayment], commits: Sequence[Mapping[str, Commit]]
    ) -> list[dict[str, Ledger]]:
        """For each payment, its stored ledgers, by the name of their `grants`."""
        ledgers: list[dict[str, Ledger]] = [{} for _ in commits]
        for name, part in self.books.app.operations.items():
            own = {
                place: payment_of_ledger(payments[place], found[name])
                for place, found in enumerate(commits)
                if name in found
            }
            if name == part.group:  # one from before the cut-over can be adopted without a key
                own |= {
                    place: each.id
                    for place, each in enumerate(payments)
                    if place not in own and each.fact in PURCHASES and each.at < self.books.cut_over
                }
            if part.group and own:
                read = self._ask(name, partial(stored_ledgers, part=part, payments=own))
                for place, ledger in (read or {}).items():
                    ledgers[place][part.group] = ledger
        return ledgers

    def _keys_gone(
        self,
        payments: Sequence[StripePayment],
        duties: Sequence[list[Duty]],
        commits: Sequence[Mapping[str, Commit]],
        rows: Sequence[Sequence[Row]],
    ) -> list[set[str]]:
        """For each payment, the operations whose store has none of the keys that its rows name.

        The store is asked after the rows were read, so a commit in between is not taken for lost.
        """
        named = defaultdict[str, dict[int, list[str]]](dict)
        for place, owed in enumerate(duties):
            for operation, _ in owed:
                if operation.group and payments[place].fact in UNDOINGS:
                    vouching = self._last_commits(operation, rows[place])
                elif operation.name not in commits[place]:
                    vouching = _records(operation, rows[place], COMMITTED)
                else:
                    continue
                for key_id, at in vouching:
                    if not self.books.may_have_other_keys(operation.name, at):
                        named[operation.name].setdefault(place, []).append(key_id)
        gone: list[set[str]] = [set() for _ in duties]
        for name, by_place in named.items():
            found = self._read_keys(name, [each for ids in by_place.values() for each in ids])
            for place, key_ids in by_place.items():
                if found is not None and found.keys().isdisjoint(key_ids):
                    gone[place].add(name)
        return gone

    def _last_commits(
        self, part: OperationOutline, rows: Sequence[Row]
    ) -> list[tuple[str, datetime]]:
        """The keys, with their times, that a `grants` committed last on these rows.

        A reversal that was undone has a key for each state, and a restore loses the latest first.
        """
        parts = self.books.app.named(part.public_name)
        found = [key for each in parts for key in _records(each, rows, [Outcome.COMMITTED])]
        last = max((at for _, at in found), default=None)
        return [(key_id, at) for key_id, at in found if at == last]

    def _read_keys(self, operation: str, key_ids: list[str]) -> dict[str, Commit] | None:
        return self._ask(operation, lambda keys: keys.commits(key_ids))

    def _ask(self, operation: str, read: Callable[[KeyStore], _Read]) -> _Read | None:
        """Read from the operation's store. If that fails, note why and return None.

        The verdict goes on without the store, since the rows can still show most things.
        """
        try:
            if operation not in self.unread_keys and (keys := self.books.keys_of(operation)):
                return read(keys)
        except StripeInboxError as error:
            self.unread_keys[operation] = str(error)
        return None

    def _ids_about(self, payments: Sequence[StripePayment]) -> Iterable[list[str]]:
        search = InboxSearch(self.books.reader)

        def row_ids(payment: StripePayment) -> list[str]:
            kinds = {payment.fact.object, *(fact.object for fact in self.scope if self.scope[fact])}
            objects = (each for kind, each in payment.ids.items() if kind in kinds)
            return [row_id for each in objects for row_id in search.ids_about(each)]

        if self.books.threads == 1 or len(payments) <= 1:
            return map(row_ids, payments)
        with ThreadPoolExecutor(self.books.threads) as pool:
            return list(pool.map(row_ids, payments))

    def _event_objects(
        self, payments: Sequence[StripePayment], rows: Sequence[Sequence[Row]]
    ) -> dict[str, Json]:
        app, wanted = self.books.app, list[str]()
        with_own_keys = [
            each.name for each in app.operations.values() if not each.acts_once_per_fact
        ]
        for payment, own in zip(payments, rows, strict=True):
            wanted += [row.id for row in own if may_have_skipped_early(row, app)]
            if payment.fact not in (*PURCHASES, SUBSCRIPTION):  # each may have committed twice
                wanted += [row.id for row in own if _has_committed(row, with_own_keys)]
        bodies = self.books.reader.bodies(wanted).items()
        return {row_id: Envelope.parse(payload.decompress(body)).object for row_id, body in bodies}

    def _winners(self, rows: dict[str, Row]) -> dict[str, Row]:
        named = {r.winner for row in rows.values() for r in row.operations.values() if r.winner}
        unread = self.books.reader.summaries(sorted(named - rows.keys()))
        return rows | {row.id: row for row in unread}


def _records(
    operation: OperationOutline, rows: Sequence[Row], outcomes: Collection[Outcome]
) -> list[tuple[str, datetime]]:
    """The key's id and the time, for each row on which the operation has one of these outcomes."""
    records = (operation.record_in(row.operations) for row in rows)
    return [
        (OperationKey(operation.key_name, each.key).id, each.at)
        for each in records
        if each and each.key and each.outcome in outcomes
    ]


def _has_committed(row: Row, operations: Sequence[str]) -> bool:
    records = (row.operations.get(name) for name in operations)
    return any(each and each.outcome is Outcome.COMMITTED for each in records)


def _closed_whole(
    finding: Finding, duties: Sequence[Duty], closures: Mapping[str, Closure]
) -> dict[str, str | None]:
    """The reasons for which a person closed the payment, by object id.

    A closure is left out if an operation that it did not give up is still owed.
    """
    settled = {effect.operation for effect in finding.effects if effect.state.is_settled}
    owed = [duty.operation for duty in duties if duty.operation.name not in settled]
    own = {each: closures[each] for each in finding.payment.ids.values() if each in closures}
    return {
        each: closure.reason
        for each, closure in own.items()
        if all(closure.covers(operation.names) for operation in owed)
        and (not duties or any(closure.covers(duty.operation.names) for duty in duties))
    }
