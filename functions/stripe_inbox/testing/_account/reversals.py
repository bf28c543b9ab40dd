"""Money that goes back: refunds, disputes and credit notes."""

from typing import Literal

from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import _builders as build
from stripe_inbox.testing._account.records import ObjectOrId, require_choice, require_number
from stripe_inbox.testing._account.sales import FakeSales, subscription_of
from stripe_inbox.testing._stripe_objects import Json

_OPEN = "needs_response"


class FakeReversals(FakeSales):
    def refund(self, purchase: ObjectOrId = None, amount: int | None = None) -> Json:
        """Refund a payment, in whole or in part. Returns the refund.

        Args:
            purchase: An object of the payment, or its id. A subscription or a customer stands for
                its latest payment. By default, the account's latest.
            amount: How much, in the currency's smallest unit. By default, all that is left.
        """
        with self._step():
            return self._refund(self._charge_of(purchase), amount)

    def dispute(
        self,
        purchase: ObjectOrId = None,
        amount: int | None = None,
        *,
        outcome: Literal["lost", "won"] | None = None,
    ) -> Json:
        """Open a dispute of a payment. Returns the dispute.

        Args:
            purchase: The payment, as for `refund`.
            amount: How much is disputed. By default, the whole charge.
            outcome: Close the dispute at once, with this status.
        """
        require_choice("outcome", outcome, (None, "lost", "won"))
        with self._step():
            charge = self._charge_of(purchase)
            if charge["disputed"]:
                raise ConfigurationError(f"{charge['id']} was disputed already. Name another.")
            amount = charge["amount"] if amount is None else amount
            require_number("The amount", amount, most=charge["amount"])
            dispute = build.dispute(
                **self._new("dispute", self._id("du")),
                **_against(charge, amount),
                balance_transactions=[self._transaction(-amount, charge["currency"])],
            )
            self._update(charge, disputed=True)
            self._create(dispute, "charge.dispute.created", "charge.dispute.funds_withdrawn")
        return self.close_dispute(dispute, outcome=outcome) if outcome else dispute

    def close_dispute(self, dispute: ObjectOrId = None, *, outcome: Literal["lost", "won"]) -> Json:
        """Lose or win an open dispute, or win a lost one that you name. Returns the dispute.

        Args:
            dispute: The dispute or its id. By default, the latest open one.
            outcome: The status that it ends with.
        """
        require_choice("outcome", outcome, ("lost", "won"))
        with self._step():
            named = {} if dispute is None else {"id": self.get(dispute)["id"]}
            found = self._all("dispute", status=_OPEN, **named)
            if named and outcome == "won":  # a bank can change its mind
                found += self._all("dispute", status="lost", **named)
            if not found:
                raise ConfigurationError("There is no such open dispute. Dispute a payment first.")
            dispute, types = found[-1], ["charge.dispute.closed"]
            moved = dispute["balance_transactions"]
            if outcome == "won":
                moved.append(self._transaction(dispute["amount"], dispute["currency"]))
                types.append("charge.dispute.funds_reinstated")
            return self._update(dispute, *types, status=outcome, balance_transactions=moved)

    def credit_note(
        self, invoice: ObjectOrId = None, amount: int | None = None, *, refund: bool = False
    ) -> Json:
        """Issue a credit note for a paid invoice. Returns the credit note.

        Args:
            invoice: The invoice or its id. A session stands for its invoice, and a subscription for
                its latest paid one. By default, the latest.
            amount: How much to credit. By default, all that is left.
            refund: Whether the money goes back to the card, instead of to the customer's balance.
        """
        with self._step():
            invoice = self._paid_invoice(invoice)
            credited = invoice["post_payment_credit_notes_amount"]
            if not (left := invoice["total"] - credited):
                raise ConfigurationError(f"{invoice['id']} is credited in full. Name another.")
            amount = require_number("The amount", left if amount is None else amount, most=left)
            if refund:
                refund_id = self._refund(self._charge_of(invoice), amount)["id"]
            else:
                refund_id, customer = None, self.get(invoice["customer"])
                self._update(customer, "customer.updated", balance=customer["balance"] - amount)
            note = build.credit_note(
                **self._new("credit_note", self._id("cn")),
                amount=amount,
                currency=invoice["currency"],
                customer=invoice["customer"],
                invoice=invoice["id"],
                refund=refund_id,
            )
            total = {"post_payment_credit_notes_amount": credited + amount}
            self._update(invoice, "invoice.updated", **total)
            return self._create(note, "credit_note.created")

    def _refund(self, charge: Json, amount: int | None) -> Json:
        if any(each["status"] != "won" for each in self._all("dispute", charge=charge["id"])):
            raise ConfigurationError(
                f"{charge['id']} is disputed, so Stripe would not refund it. Name another payment."
            )
        if not (left := charge["amount"] - charge["amount_refunded"]):
            raise ConfigurationError(f"{charge['id']} is refunded in full. Name another payment.")
        amount = require_number("The amount", left if amount is None else amount, most=left)
        refund = build.refund(**self._new("refund", self._id("re")), **_against(charge, amount))
        del refund["livemode"]
        refund = self._create(refund, "refund.created")
        total = charge["amount_refunded"] + amount
        self._update(charge, "charge.refunded", amount_refunded=total, refunded=amount == left)
        return refund

    def _charge_of(self, purchase: ObjectOrId) -> Json:
        return self.get(
            self._intent_of(purchase, ["succeeded"], "that took money")["latest_charge"]
        )

    def _paid_invoice(self, target: ObjectOrId) -> Json:
        named = None if target is None else self.get(target)
        for invoice in reversed(self._all("invoice", status="paid")):
            ids = invoice["id"], subscription_of(invoice)
            is_named = named is None or named["id"] in ids or named.get("invoice") == invoice["id"]
            if is_named and invoice["total"] > 0:
                return invoice
        raise ConfigurationError(
            "A credit note needs a paid invoice for more than zero, and there is no such one. "
            "Subscribe, or buy with an invoice, first."
        )

    def _transaction(self, amount: int, currency: str) -> Json:
        return {
            "id": self._id("txn"),
            "object": "balance_transaction",
            "amount": amount,
            "currency": currency,
            "fee": 0,
            "net": amount,
            "reporting_category": "dispute" if amount < 0 else "dispute_reversal",
            "type": "adjustment",
        }


def _against(charge: Json, amount: int) -> Json:
    shared = {name: charge[name] for name in ("currency", "payment_intent")}
    return shared | {"amount": amount, "charge": charge["id"]}
