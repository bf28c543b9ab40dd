"""Taking money: Checkout sessions, invoices, and the payment intents and charges behind them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from stripe_inbox._core.envelope import dig
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import _builders as build
from stripe_inbox.testing._account.records import (
    FakeRecords,
    Metadata,
    ObjectOrId,
    as_text,
    require_choice,
    require_number,
)
from stripe_inbox.testing._stripe_objects import Json

PaidWith = Literal["card", "declined", "debit"]
"""A card that works, a card that is declined, or a bank debit that is still processing."""

_UNPAID = ("processing", "requires_payment_method")


class FakeSales(FakeRecords):
    def buy(
        self,
        price: Mapping[str, Any] | str,
        *,
        quantity: int = 1,
        amount: int | None = None,
        owner: str | int | None = None,
        metadata: Metadata = None,
        customer: ObjectOrId = None,
        invoice: bool = False,
        payment: PaidWith = "card",
    ) -> Json:
        """Buy a one-time price through Checkout. Returns the session.

        Args:
            price: The price, its id or its lookup key.
            quantity: How many units.
            amount: What the customer chose to pay for one unit, if the price has no amount.
            owner: The session's `client_reference_id`.
            metadata: The session's metadata.
            customer: The customer or its id. By default the owner's own, or else `cus_1`.
            invoice: Whether an invoice follows the payment.
            payment: `"card"` succeeds, `"declined"` fails, and `"debit"` waits for `pay` or
                `fail_debit`.
        """
        price = self._price(price)
        require_terms(quantity, payment)
        if price["recurring"]:
            raise ConfigurationError(f"{price['id']} is a recurring price. Subscribe to it.")
        if (amount is None) == (price["unit_amount"] is None):
            raise ConfigurationError(
                f"{price['id']} lets the customer choose. Give an amount."
                if amount is None
                else f"{price['id']} costs {price['unit_amount']}. Leave out the amount."
            )
        each = price["unit_amount"] if amount is None else require_number("The amount", amount)
        total = each * quantity
        with self._step():
            customer = self._customer_id(customer, owner)
            session = self._open_session(price, quantity, total, customer, owner, metadata)
            session = self._update(session, invoice_creation={"enabled": invoice})
            if total:
                intent = self._open_intent(total, price["currency"], customer)
                self._update(session, payment_intent=intent["id"])
                self._attempt(intent, payment)
            else:
                self._complete(session, "no_payment_required")
        return self.get(session)

    def top_up(
        self,
        amount: int,
        *,
        currency: str = "usd",
        metadata: Metadata = None,
        customer: ObjectOrId = None,
        payment: PaidWith = "card",
    ) -> Json:
        """Charge a saved payment method, with no session and no invoice. Returns the intent.

        Args:
            amount: How much, in the currency's smallest unit.
            currency: Its three-letter currency code.
            metadata: The payment intent's metadata.
            customer: The customer or its id. By default `cus_1`.
            payment: How it is paid, as for `buy`.
        """
        require_number("The amount", amount)
        require_terms(1, payment)
        with self._step():
            customer = self._customer_id(customer, None)
            intent = self._open_intent(amount, currency.lower(), customer, metadata)
            self._attempt(intent, payment)
        return self.get(intent)

    def pay(self, purchase: ObjectOrId = None) -> Json:
        """Let a bank debit succeed, or pay what was declined by card. Returns the intent.

        Args:
            purchase: An object of the payment, or its id. By default, the latest that is unpaid.
        """
        with self._step():
            intent = self._intent_of(purchase, _UNPAID, "that is waiting to be paid")
            if intent["status"] == "processing":
                self._succeed(intent)
            else:
                self._attempt(intent, "card")
        return self.get(intent)

    def fail_debit(self, purchase: ObjectOrId = None) -> Json:
        """Let a bank debit that is processing fail. Returns the intent.

        Args:
            purchase: An object of the payment, or its id. By default, the latest such debit.
        """
        with self._step():
            intent = self._intent_of(purchase, ["processing"], "by a debit that is processing")
            self._fail(intent, "insufficient_funds")
        return self.get(intent)

    def _open_session(
        self,
        price: Json,
        quantity: int,
        total: int,
        customer: str,
        owner: str | int | None,
        metadata: Metadata,
    ) -> Json:
        line = build.line(price["id"], product=price["product"], quantity=quantity, amount=total)
        line |= {"id": self._id("li"), "amount_subtotal": total}
        line |= {"amount_discount": 0, "amount_tax": 0}
        session = build.checkout_session(
            **self._new("checkout.session", self._id("cs"), metadata),
            lines=[line],
            amount_subtotal=total,
            client_reference_id=None if owner is None else str(owner),
            currency=price["currency"],
            customer=customer,
            customer_details={"email": self.get(customer).get("email")},
            invoice_creation=None,
            payment_intent=None,
            payment_status="unpaid",
            status="open",
            total_details={"amount_discount": 0, "amount_shipping": 0, "amount_tax": 0},
        )
        session["line_items"]["data"][0]["price"] = price
        return self.add(session)

    def _complete(self, session: Json, payment_status: str) -> None:
        """Complete a session, or report that the debit of a complete one has arrived."""
        wants_invoice = dig(session, "invoice_creation", "enabled") and payment_status != "unpaid"
        invoice_id = self._id("in") if wants_invoice else session["invoice"]
        type = "completed" if session["status"] == "open" else "async_payment_succeeded"
        changes = {"status": "complete", "payment_status": payment_status, "invoice": invoice_id}
        session = self._update(session, f"checkout.session.{type}", **changes)
        if wants_invoice:
            self._invoice_session(session)

    def _invoice_session(self, session: Json) -> None:
        (item,) = session["line_items"]["data"]
        now = self._billing_time()
        line = self._line(item["price"], item["quantity"], item["amount_total"], now, now)
        details = {"invoice_item": self._id("ii"), "proration": False, "subscription": None}
        line["parent"] = {"type": "invoice_item_details", "invoice_item_details": details}
        invoice = self._finalize(session["invoice"], [line], session, "manual")
        if session["payment_intent"]:
            self._link(invoice, session["payment_intent"])
        self._mark_paid(invoice)

    def _line(self, price: Json, quantity: int, amount: int, start: int, end: int) -> Json:
        details = {"price": price["id"], "product": price["product"]}
        pricing = {"type": "price_details", "price_details": details}
        return build.line(
            **details,
            id=self._id("il"),
            amount=amount,
            quantity=quantity,
            discount_amounts=[],
            discountable=True,
            discounts=[],
            livemode=self._livemode,
            metadata={},
            period={"start": start, "end": end},
            pricing=pricing | {"unit_amount_decimal": str(amount // quantity)},
            taxes=[],
        )

    def _finalize(self, id: str, lines: list[Json], source: Json, reason: str) -> Json:
        """Make the open invoice of a subscription or a session.

        A subscription's invoice uses the customer's balance first, and a negative total adds to it.
        """
        customer, is_subscription = self.get(source["customer"]), source["object"] == "subscription"
        total = sum(each["amount"] for each in lines)
        balance = customer.get("balance", 0) if is_subscription else 0
        due, balance_left = max(0, total + balance), min(0, total + balance)
        times = dict.fromkeys(("finalized_at", "marked_uncollectible_at", "paid_at", "voided_at"))
        draft = build.invoice(
            **self._new("invoice", id),
            subscription=source["id"] if is_subscription else None,
            lines=[each | {"invoice": id} for each in lines],
            amount_due=due,
            amount_overpaid=0,
            amount_remaining=due,
            attempt_count=0,
            billing_reason=reason,
            collection_method="charge_automatically",
            currency=source["currency"],
            customer=customer["id"],
            discounts=[],
            ending_balance=None,
            post_payment_credit_notes_amount=0,
            pre_payment_credit_notes_amount=0,
            starting_balance=balance,
            status="draft",
            status_transitions=times,
            subtotal=total,
            test_clock=None,
            total_discount_amounts=[],
            total_taxes=[],
        )
        if is_subscription:
            draft["parent"]["subscription_details"]["metadata"] = source["metadata"]
        self._create(draft, "invoice.created")
        if balance_left != balance:
            self._update(customer, "customer.updated", balance=balance_left)
        return self._move(draft, "open", "finalized", ending_balance=balance_left)

    def _move(self, invoice: Json, status: str, verb: str, **changes: Any) -> Json:
        times = self.get(invoice)["status_transitions"] | {f"{verb}_at": self._stamp()}
        types = "invoice.updated", f"invoice.{verb}"
        return self._update(invoice, *types, status=status, status_transitions=times, **changes)

    def _collect(self, invoice: Json, payment: PaidWith) -> None:
        if not invoice["amount_due"]:
            self._mark_paid(invoice)
            return
        intent = self._open_intent(invoice["amount_due"], invoice["currency"], invoice["customer"])
        self._link(invoice, intent["id"])
        self._attempt(intent, payment)

    def _link(self, invoice: Json, intent_id: str) -> None:
        link = build.invoice_payment(
            **self._new("invoice_payment", self._id("inpay")),
            payment_intent=intent_id,
            amount_paid=None,
            amount_requested=invoice["amount_due"],
            currency=invoice["currency"],
            invoice=invoice["id"],
            is_default=True,
            status="open",
            status_transitions={"canceled_at": None, "paid_at": None},
        )
        del link["metadata"]
        self.add(link)

    def _mark_paid(self, invoice: Json) -> None:
        due = invoice["amount_due"]
        attempts = invoice["attempt_count"] + bool(due)
        paid = {"amount_paid": due, "amount_remaining": 0, "attempt_count": attempts}
        self._emit("invoice.payment_succeeded", self._move(invoice, "paid", "paid", **paid))
        for link in self._all("invoice_payment", invoice=invoice["id"], status="open"):
            times = {"canceled_at": None, "paid_at": self._stamp()}
            changes = {"status": "paid", "amount_paid": due, "status_transitions": times}
            self._update(link, "invoice_payment.paid", **changes)

    def _cancel_payment(self, invoice: Json) -> None:
        for link in self._all("invoice_payment", invoice=invoice["id"], status="open"):
            times = {"canceled_at": self._stamp(), "paid_at": None}
            self._update(link, status="canceled", status_transitions=times)
            intent = self.get(link["payment"]["payment_intent"])
            self._update(intent, "payment_intent.canceled", status="canceled")

    def _open_intent(
        self, amount: int, currency: str, customer: str, metadata: Metadata = None
    ) -> Json:
        intent = self._new("payment_intent", self._id("pi")) | {
            "amount": amount,
            "amount_capturable": 0,
            "amount_received": 0,
            "capture_method": "automatic",
            "currency": currency,
            "customer": customer,
            "last_payment_error": None,
            "latest_charge": None,
            "metadata": as_text(metadata),
            "status": "requires_payment_method",
        }
        return self._create(intent, "payment_intent.created")

    def _attempt(self, intent: Json, payment: PaidWith) -> None:
        charge = build.charge(
            **self._new("charge", self._id("ch"), intent["metadata"]),
            **{name: intent[name] for name in ("amount", "currency", "customer")},
            amount_captured=0,
            captured=False,
            disputed=False,
            failure_code=None,
            paid=False,
            payment_intent=intent["id"],
            payment_method_details={"type": "us_bank_account" if payment == "debit" else "card"},
            refunded=False,
            status="pending",
        )
        intent = self._update(intent, latest_charge=self.add(charge)["id"], last_payment_error=None)
        if payment == "card":
            self._succeed(intent)
        elif payment == "declined":
            self._fail(intent, "card_declined")
        else:
            self._emit("charge.pending", charge)
            self._update(intent, "payment_intent.processing", status="processing")
            if session := self._session_paid_by(intent):
                self._complete(session, "unpaid")

    def _succeed(self, intent: Json) -> None:
        amount, charge = intent["amount"], self.get(intent["latest_charge"])
        captured = {"paid": True, "captured": True, "amount_captured": amount}
        self._update(charge, "charge.succeeded", status="succeeded", **captured)
        self._update(intent, "payment_intent.succeeded", status="succeeded", amount_received=amount)
        if invoice := self._invoice_paid_by(intent):
            self._mark_paid(invoice)
            self._set_status(invoice, "active")
        if session := self._session_paid_by(intent):
            self._complete(session, "paid")

    def _fail(self, intent: Json, code: str) -> None:
        was_debit, charge = intent["status"] == "processing", self.get(intent["latest_charge"])
        self._update(charge, "charge.failed", status="failed", failure_code=code)
        failed = {"status": "requires_payment_method", "last_payment_error": {"code": code}}
        self._update(intent, "payment_intent.payment_failed", **failed)
        if was_debit and (session := self._session_paid_by(intent)):
            self._emit("checkout.session.async_payment_failed", session)
        if not (invoice := self._invoice_paid_by(intent)):
            return
        self._update(invoice, "invoice.payment_failed", attempt_count=invoice["attempt_count"] + 1)
        if invoice["billing_reason"] != "subscription_create":
            self._set_status(invoice, "past_due")
        elif was_debit:  # Stripe gives up on the invoice, and leaves the subscription active
            self._move(invoice, "void", "voided")
            self._cancel_payment(invoice)

    def _set_status(self, invoice: Json, status: str) -> None:
        """Set the status of the subscription whose latest invoice this is, unless cancelled."""
        for subscription in self._all("subscription", latest_invoice=invoice["id"]):
            if subscription["status"] != "canceled":
                self._update(subscription, "customer.subscription.updated", status=status)

    def _invoice_paid_by(self, intent: Json) -> Json | None:
        payment = {"type": "payment_intent", "payment_intent": intent["id"]}
        links = self._all("invoice_payment", payment=payment)
        return self.get(links[0]["invoice"]) if links else None

    def _session_paid_by(self, intent: Json) -> Json | None:
        invoice = self._invoice_paid_by(intent)
        link = {"invoice": invoice["id"]} if invoice else {"payment_intent": intent["id"]}
        return next(iter(self._all("checkout.session", **link)), None)

    def _intent_of(self, purchase: ObjectOrId, statuses: Sequence[str], described: str) -> Json:
        """The latest intent in one of these states: of a purchase, or else of the account."""
        intents = [each for each in self._all("payment_intent") if each["status"] in statuses]
        if purchase is None:
            if not intents:
                raise ConfigurationError(f"There is no payment {described}. Make one first.")
            return intents[-1]
        subject = self.get(purchase)
        for intent in reversed(intents):
            invoice = self._invoice_paid_by(intent) or {}
            session = self._session_paid_by(intent) or {}
            ids = [intent["id"], intent["latest_charge"], invoice.get("id"), session.get("id")]
            if subject["id"] in [*ids, subscription_of(invoice), intent["customer"]]:
                return intent
        raise ConfigurationError(
            f"{subject['id']} has no payment {described}. Name another purchase, or none for "
            "the latest."
        )


def subscription_of(invoice: Json) -> Any:
    return dig(invoice, "parent", "subscription_details", "subscription")


def require_terms(quantity: int, payment: PaidWith) -> None:
    require_number("The quantity", quantity)
    require_choice("payment", payment, get_args(PaidWith))
