"""Reading the ledger that bears on each payment: from its store, or else from the rows' copies."""

import json
from collections.abc import Iterable, Mapping, Sequence

from stripe_inbox._core.facts import PURCHASES
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys import Commit, KeyStore
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, StoredLedgers, state_name
from stripe_inbox._payments.statement import latest, read_statements
from stripe_inbox._reconciler.payments.payment import StripePayment


def payment_of_ledger(payment: StripePayment, commit: Commit) -> str | None:
    """Whose ledger the commit wrote to. A purchase with an imported key may have been adopted."""
    return _payment_in(commit.result) or (payment.id if payment.fact in PURCHASES else None)


def stored_ledgers(
    keys: KeyStore, part: OperationOutline, payments: Mapping[int, str | None]
) -> dict[int, Ledger]:
    """The ledger that this part's `grants` has of each payment, under the same index."""
    names = {place: state_name(payment) for place, payment in payments.items() if payment}
    texts = keys.states(sorted(set(names.values())), LEDGER_FORMAT) if names else {}
    return {
        place: StoredLedgers.load(texts.get(name)).ledger_of([part.public_name, *part.replaces])
        for place, name in names.items()
    }


def copied_ledger(app: Manifest, part: OperationOutline, rows: Sequence[Row]) -> Ledger | None:
    """The last copy of the ledger on the rows about one refund, dispute or credit note."""
    found = (each.record_in(row.operations) for each in app.named(part.public_name) for row in rows)
    records = [record for record in found if record]
    copies = latest(s for each in records for s in read_statements(each.statements, each.at))
    payments: Iterable[str | None] = (_payment_in(each.result) for each in records)
    return next((copies[each].ledger for each in payments if each and each in copies), None)


def _payment_in(result: str | None) -> str | None:
    """The payment that a commit's result names, if a `grants` wrote that result.

    An imported key has no result, and one of an operation that was replaced has any shape.
    """
    fields = json.loads(result) if result else None
    is_ours = isinstance(fields, dict) and "change" in fields
    payment = fields.get("payment") if isinstance(fields, dict) and is_ours else None
    return payment if isinstance(payment, str) else None
