"""The statements of the payments that some events belong to, read from the rows alone."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from stripe_inbox._core.envelope import PAYMENT_OBJECTS
from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.manifest import grants_family, grants_name
from stripe_inbox._inbox.row import Kind, OperationRecord, Row
from stripe_inbox._inbox.search import MAX_LIMIT, Position, Query
from stripe_inbox._oncall.accounts import Account, account_from_changes, account_from_copy
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._payments.movements import MovedBy, movements_of
from stripe_inbox._payments.statement import Statement, latest, read_statements

# A plan change copies the ledger of the invoice that it credits onto its own row. Nothing leads
# there from that invoice but their customer, so this many customers' latest events are read too.
_MOST_CUSTOMERS, _MOST_EVENTS = 5, 2 * MAX_LIMIT
_PURCHASES = ("invoice", "checkout.session", "payment_intent")  # a payment goes by the first it has


@dataclass(frozen=True)
class PaymentStatement:
    payment: str
    at: datetime  # when the first of its remaining events arrived
    customer: str | None
    accounts: tuple[Account, ...]  # one for each `grants`
    warnings: tuple[str, ...]  # why the accounts may not be the whole story


@dataclass(frozen=True)
class StatementReader:
    subjects: Subjects

    def statements_for(self, rows: Iterable[Row]) -> list[PaymentStatement]:
        """The statement of each payment that these rows belong to, newest first.

        There are none unless a `grants` has committed for one of those payments.
        """
        objects = {row.object_id for row in rows if row.object_id and _is_of_a_payment(row)}
        events = self.subjects.payments_of(objects)
        stories = [each for each in _by_payment(events) if any(map(_needs_statement, each))]
        others, seen_since = self._events_of_customers(stories)
        commits = _Commits({row.id: row for row in (*others, *events)}.values())
        found = [
            self._statement(payment, story, commits, seen_since)
            for story in stories
            for payment in _payments_in(story)
        ]
        if not any(each.accounts for each in found):
            return []
        return sorted(found, key=lambda each: (each.at, each.payment), reverse=True)

    def in_stripes_order(self, rows: Iterable[Row]) -> list[Row]:
        """The rows, with each change in credits as if no refund had come before its purchase.

        Such a refund moves nothing, and its purchase then grants less. Both would mislead.
        """
        return [
            replace(row, operations={n: self._restated(x) for n, x in row.operations.items()})
            for row in rows
        ]

    def _restated(self, record: OperationRecord) -> OperationRecord:
        if record.change is None or (copy := _own_copy(record)) is None:
            return record
        purchase, reversal, _ = grants_family(grants_name(record.name))
        if record.name == purchase:
            return replace(record, change=record.change - sum(_taken_at_once(copy).values()))
        if record.name == reversal and copy.worth is None:
            for row in self.subjects.payment_of(copy.payment):
                bought = _own_copy(row.operations[purchase]) if purchase in row.operations else None
                if bought and bought.payment == copy.payment:
                    return replace(record, change=_taken_at_once(bought).get(record.key or "", 0))
        return record

    def _events_of_customers(
        self, stories: Sequence[Sequence[Row]]
    ) -> tuple[list[Row], dict[str, Position | None]]:
        """The latest events of these invoices' customers, and how far back each one's were read.

        That place is None for a customer whose events were all read.
        """
        billed = (story for story in stories if any(map(_is_invoice, _payments_in(story))))
        customers = dict.fromkeys(row.customer for x in billed for row in x if row.customer)
        rows, seen_since = [], {}
        for customer in list(customers)[:_MOST_CUSTOMERS]:
            page = self.subjects.search.page(Query(customer=customer, limit=_MOST_EVENTS))
            rows += page.rows
            seen_since[customer] = page.next
        return rows, seen_since

    def _statement(
        self,
        payment: str,
        story: Sequence[Row],
        commits: "_Commits",
        seen_since: dict[str, Position | None],
    ) -> PaymentStatement:
        customer = next((row.customer for row in story if row.customer), None)
        since = seen_since.get(customer, Position.of(story[-1])) if customer else None
        is_cut_off = customer not in seen_since or (since and since >= Position.of(story[0]))
        control = self.subjects.links.control
        expired_before = control.dynamo.clock.now() - control.settings.retention
        accounts = []
        for name in commits.grants_of(payment):
            account, copy = commits.account(name, payment), commits.last_copy(name, payment)
            if copy and account.held is not None and copy.at < expired_before:
                account = account.in_doubt("Later events of this payment may have expired.")
            elif account.held is not None and customer and is_cut_off and _has_periods(copy):
                account = account.in_doubt(
                    "Not all of the customer's later events were read, and a change of plan "
                    "among them may have taken from this payment."
                )
            accounts.append(account)
        warnings = tuple(filter(None, map(_warning, story)))
        return PaymentStatement(payment, story[0].received_at, customer, tuple(accounts), warnings)


class _Commits:
    """The commits on some rows, by payment and then by `grants`."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._copies: dict[str, dict[str, list[Statement]]] = defaultdict(lambda: defaultdict(list))
        self._records: dict[str, dict[str, list[OperationRecord]]] = defaultdict(
            lambda: defaultdict(list)
        )
        records = (x for row in rows for x in row.operations.values() if x.change is not None)
        for record in sorted(records, key=lambda each: each.at):
            name = grants_name(record.name)
            for copy in read_statements(record.statements, record.at):
                self._copies[copy.payment][name].append(copy)
            if payment := _payment_named_by(record):
                self._records[payment][name].append(record)

    def grants_of(self, payment: str) -> list[str]:
        """The names of the `grants` that committed for this payment.

        A renamed one appears only under its latest name, or it would seem to hold the credits
        twice.
        """
        names = sorted({*self._copies[payment], *self._records[payment]})
        return [a for a in names if not any(self._took_over(b, a, payment) for b in names)]

    def _took_over(self, new: str, old: str, payment: str) -> bool:
        """Whether `new` never granted this payment itself, and went on where `old` left off.

        It goes by the rows, since the audit page cannot read the app's manifest.
        """
        copies, records = self._copies[payment], self._records[payment]
        if new == old or new not in copies or any(x.name == new for x in records.get(new, ())):
            return False
        first = min(copies[new], key=lambda each: each.at)
        return (
            first.worth is not None
            and all(each.at <= first.at for each in records.get(old, ()))
            and all(
                each.revision < first.revision and each.worth in (None, first.worth)
                for each in copies.get(old, ())
            )
        )

    def last_copy(self, grants: str, payment: str) -> Statement | None:
        return latest(self._copies[payment].get(grants, ())).get(payment)

    def account(self, grants: str, payment: str) -> Account:
        records, copy = self._records[payment].get(grants, []), self.last_copy(grants, payment)
        uncopied = [each for each in records if each.statements is None]
        if copy and not any(each.at > copy.at for each in uncopied):
            bought = (each.at for each in records if each.name == grants_name(each.name))
            return account_from_copy(grants, copy, next(bought, None))
        return account_from_changes(grants, records)


def _needs_statement(row: Row) -> bool:
    """Whether a `grants` committed on it, or an operation that may be one has not."""
    has_commit = any(each.change is not None for each in row.operations.values())
    return has_commit or (bool(row.operations) and _warning(row) is not None)


def _warning(row: Row) -> str | None:
    if row.is_closed:
        return f"A person closed {row.type} ({row.id}). What was done by hand is not shown."
    if not row.state.is_finished:
        state = "has not finished" if row.state.is_open else "is dead"
        return f"{row.type} ({row.id}) {state}, so this statement may lack what it changes."
    return None


def _taken_at_once(copy: Statement) -> dict[str, int]:
    """The credits that each refund, dispute or credit note took, in a purchase's ledger copy.

    Those are the ones that had arrived before the purchase.
    """
    movements = movements_of(copy.payment, copy.ledger) if copy.ledger else []
    return {each.id: each.credits for each in movements if each.by is MovedBy.MONEY_BACK}


def _own_copy(record: OperationRecord) -> Statement | None:
    copies = read_statements(record.statements, record.at)
    return next((each for each in copies if each.payment == _payment_named_by(record)), None)


def _payment_named_by(record: OperationRecord) -> str | None:
    is_of_grants = record.result and record.change is not None
    return json.loads(record.result or "").get("payment") if is_of_grants else None


def _has_periods(copy: Statement | None) -> bool:
    """Whether the payment may have lines with a period, from which a proration could take."""
    purchase = copy.ledger.purchase if copy and copy.ledger else None
    if not (copy and _is_invoice(copy.payment)):
        return False
    return purchase is None or any(line.start != line.end for line in purchase.lines)


def _is_invoice(object_id: str) -> bool:
    return kind_of(object_id) == "invoice"


def _is_of_a_payment(row: Row) -> bool:
    is_named = bool(row.related) or kind_of(row.object_id or "") in PAYMENT_OBJECTS
    return row.kind is Kind.EVENT and is_named


def _payments_in(story: Sequence[Row]) -> list[str]:
    """The payment ids of a group of linked rows: several if one intent paid several invoices."""
    ids = {each for row in story for each in (row.object_id or "", *row.related)}
    records = [each for row in story for each in row.operations.values()]
    named = set(filter(None, map(_payment_named_by, records)))
    named |= {x.payment for r in records for x in read_statements(r.statements, r.at)} & ids
    by_kind = (each for kind in _PURCHASES for each in sorted(ids) if kind_of(each) == kind)
    return sorted(named) or [next(by_kind, story[0].object_id or "")]


def _by_payment(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Group the rows whose objects name each other, with each group oldest first."""
    naming = defaultdict(list)
    for row in rows:
        for each in (row.object_id, *row.related):
            naming[each].append(row)
    while naming:
        story, waiting = {}, [next(iter(naming))]
        while waiting:
            for row in naming.pop(waiting.pop(), ()):
                story[row.id] = row
                waiting += [row.object_id, *row.related]
        yield sorted(story.values(), key=Position.of)
