"""Reading what the inbox knows about payments, a page of them at a time, for their `verdict`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.facts import Json
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.closed import ClosedPayments, Closure
from stripe_inbox._inbox.row import Row
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import Scope
from stripe_inbox._reconciler.payments.verdict import (
    Duty,
    Evidence,
    duties_of,
    may_have_skipped_early,
    verdict,
)
from stripe_inbox.errors import StripeInboxError


@dataclass
class Judge:
    """Payments that all took effect cost two reads a page: their keys, and the winning rows."""

    books: Books
    scope: Scope
    unread_keys: dict[str, str] = field(default_factory=dict)  # operation -> why

    def judge(
        self, payments: Sequence[StripePayment], own_rows: Sequence[str] = ()
    ) -> list[Finding]:
        """`own_rows` were written a moment ago, and the index may not have them yet."""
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

    def _read(
        self,
        payments: Sequence[StripePayment],
        duties: Sequence[list[Duty]],
        own_rows: Sequence[str],
    ) -> list[Evidence]:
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
        event_objects, winners = self._event_objects(rows.values()), self._winners(rows)
        return [
            Evidence(
                commits=found,
                unread_keys=self.unread_keys.keys(),
                rows=[rows[each] for each in ids if each in rows],
                winners=winners,
                event_objects=event_objects,
                cut_over=self.books.cut_over,
                retained_since=self.books.retained_since(),
            )
            for found, ids in zip(commits, row_ids, strict=True)
        ]

    def _commits(
        self, payments: Sequence[StripePayment], duties: Sequence[list[Duty]]
    ) -> list[dict[str, Commit]]:
        """For each payment, by operation."""
        wanted = defaultdict[str, list[tuple[int, str]]](list)
        for place, (payment, owed) in enumerate(zip(payments, duties, strict=True)):
            for operation, object_id in owed:
                ids = [object_id] if operation.keyed_on_id else payment.ids.values()
                keys = (OperationKey.of(name, i) for name in operation.key_names for i in ids)
                wanted[operation.name] += [(place, key.id) for key in keys]
        commits: list[dict[str, Commit]] = [{} for _ in payments]
        for name, places in wanted.items():
            found = self._read_keys(name, [key_id for _, key_id in places])
            for place, key_id in places:
                earlier = commits[place].get(name)
                if key_id in found and (earlier is None or earlier.is_closed):
                    commits[place][name] = found[key_id]
        return commits

    def _read_keys(self, operation: str, key_ids: list[str]) -> dict[str, Commit]:
        try:
            if operation not in self.unread_keys and (keys := self.books.keys_of(operation)):
                return keys.commits(key_ids)
        except StripeInboxError as error:  # the rows can still show all but an imported key
            self.unread_keys[operation] = str(error)
        return {}

    def _ids_about(self, payments: Sequence[StripePayment]) -> Iterable[list[str]]:
        search = InboxSearch(self.books.reader)

        def row_ids(payment: StripePayment) -> list[str]:
            kinds = {payment.fact.object, *(fact.object for fact in self.scope)}
            objects = (each for kind, each in payment.ids.items() if kind in kinds)
            return [row_id for each in objects for row_id in search.ids_about(each)]

        if self.books.threads == 1 or len(payments) <= 1:
            return map(row_ids, payments)
        with ThreadPoolExecutor(self.books.threads) as pool:
            return list(pool.map(row_ids, payments))

    def _event_objects(self, rows: Iterable[Row]) -> dict[str, Json]:
        wanted = [row.id for row in rows if may_have_skipped_early(row, self.books.app)]
        bodies = self.books.reader.bodies(wanted).items()
        return {row_id: Envelope.parse(payload.decompress(body)).object for row_id, body in bodies}

    def _winners(self, rows: dict[str, Row]) -> dict[str, Row]:
        named = {r.winner for row in rows.values() for r in row.operations.values() if r.winner}
        unread = self.books.reader.summaries(sorted(named - rows.keys()))
        return rows | {row.id: row for row in unread}


def _has_unkeyed(duties: Sequence[Duty], commits: Mapping[str, Commit]) -> bool:
    used = {name for name, commit in commits.items() if not commit.is_closed}
    keyed = {duty.object_id for duty in duties if duty.operation.name in used}
    return any(duty.object_id not in keyed for duty in duties)


def _closed_whole(
    finding: Finding, duties: Sequence[Duty], closures: Mapping[str, Closure]
) -> dict[str, str | None]:
    """The reasons by id, unless an operation that the person did not give up is still owed."""
    settled = {effect.operation for effect in finding.effects if effect.state.is_settled}
    owed = [duty.operation for duty in duties if duty.operation.name not in settled]
    own = {each: closures[each] for each in finding.payment.ids.values() if each in closures}
    return {
        each: closure.reason
        for each, closure in own.items()
        if all(closure.covers(operation.names) for operation in owed)
        and any(closure.covers(duty.operation.names) for duty in duties)
    }
