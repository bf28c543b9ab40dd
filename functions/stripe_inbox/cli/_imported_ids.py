"""From the Stripe ids that an earlier system kept, to the keys that an operation uses.

An old webhook often recorded the payment intent, where the operation is keyed on the invoice or the
session. Imported as it stands, such an id would protect nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from stripe_inbox._clients.stripe import Pages
from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.envelope import id_of
from stripe_inbox._core.facts import FACTS, kind_of
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._payments.objects import CHARGE, INTENT, INVOICE, SESSION, PaymentObjects
from stripe_inbox.cli._table_files import TableError, shown
from stripe_inbox.errors import NoApiKeyError, ObjectDeletedError, RetryLater

NumberedKey = tuple[int, tuple[str, ...]]

_OF_A_PURCHASE = {INVOICE, SESSION, INTENT, CHARGE}
# A `grants` keys a session on its invoice if it has one, which only Stripe can say.
_KEYS_OF_A_GRANTS = {INVOICE, "refund", "dispute", "credit_note"}


@dataclass
class IdResolver:
    """Turns the rows of a file into keys of one operation, or raises `TableError`."""

    operation: OperationOutline
    pages: Pages
    resolved: int = 0  # how many rows held another id than their key

    def keys(self, rows: Iterable[NumberedKey]) -> Iterator[NumberedKey]:
        """Yield each row with its id replaced by the operation's key, or keys, for that payment.

        If the operation has its own `key=`, a key could be anything, so rows pass as they are.
        """
        operation = self.operation
        if not (operation.group or operation.keyed_on_id):
            yield from rows
            return
        for number, parts in rows:
            if len(parts) > 1:
                raise TableError(
                    f"Row {number} has {len(parts)} columns, but the key of {operation.name} is "
                    "one id. Export that column alone."
                )
            keys = self._keys_for(f"Row {number}, {shown(parts[0])},", parts[0])
            self.resolved += keys != [parts[0]]
            yield from ((number, (key,)) for key in keys)

    def _keys_for(self, place: str, given: str) -> list[str]:
        name, own_kinds = self.operation.name, self._own_kinds()
        kind = CHARGE if given.startswith(("ch_", "py_")) else kind_of(given)
        if kind in own_kinds or not own_kinds:
            return [given]
        wanted = "a payment" if self.operation.group else f"its {' or '.join(sorted(own_kinds))}"
        if kind not in _OF_A_PURCHASE or own_kinds.isdisjoint(_OF_A_PURCHASE):
            raise TableError(
                f"{place} would protect nothing: {name} is keyed on Stripe's id of {wanted}. "
                "Export those ids."
            )
        try:
            keys = self.pages.patiently(partial(self._ask_stripe, kind, given))
        except NoApiKeyError:
            raise TableError(
                f"{place} is the id of a {kind}, and only Stripe can say which key of {name} that "
                "stands for. Store an API key with `stripe-inbox secret --api-key`."
            ) from None
        except ObjectDeletedError:
            raise TableError(
                f"{place} is unknown to Stripe. Check the id, and that the API key is of its "
                "account and mode."
            ) from None
        except RetryLater:
            raise TableError(f"{place} has yet to get its invoice. Run this again.") from None
        if not keys:
            raise TableError(
                f"{place} would protect nothing: {name} is keyed on Stripe's id of {wanted}, and "
                f"this {kind} has none. Remove the row."
            )
        return keys

    def _own_kinds(self) -> set[str]:
        """The kinds of object whose ids are keys as they stand."""
        if self.operation.group:
            return _KEYS_OF_A_GRANTS
        return {FACTS[name].object for name in self.operation.facts}

    def _ask_stripe(self, kind: str, given: str) -> list[str]:
        reads, own_kinds = StripeReads(self.pages.stripe), self._own_kinds()
        payment = PaymentObjects(reads, reads.fetch(kind, given))
        if SESSION in own_kinds:
            return list(filter(None, [id_of(payment.session)]))
        if INTENT in own_kinds:
            return payment.intent_ids
        is_money = kind in (INTENT, CHARGE)
        if is_money and not payment.one_off_session and payment.invoices_paid:
            return list(payment.invoices_paid)  # one payment intent can pay several
        key = payment.id or payment.intent_id
        return [key] if key and (self.operation.group or kind_of(key) == INVOICE) else []
