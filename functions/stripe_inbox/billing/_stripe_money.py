"""Stripe's purchases, refunds, disputes and credit notes, as the entries of a ledger."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction

from stripe_inbox._app.event import Event
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import id_of, integer
from stripe_inbox._payments.ledger import CreditNote, LedgerLine, Purchase, Reversal, Valued
from stripe_inbox._payments.objects import INTENT, INVOICE, SESSION
from stripe_inbox.billing._lookups import lines, price_of
from stripe_inbox.billing._price_memory import PriceMemory
from stripe_inbox.billing._prices import amount_of, credited_by, period_of, product_of, quantity_of
from stripe_inbox.billing._worth import LineWorth, Valuation, purchase_lines
from stripe_inbox.errors import ConfigurationError

_PRICE = {INVOICE: "total", SESSION: "amount_total", INTENT: "amount"}
_BASIL_RELEASED = 1743379200  # 2025-03-31
_FOR_EVER = 2**53

CanLose = Callable[[str, Sequence[str]], bool]
"""Whether the payment with this id has, or will have, these lines for a proration to take from."""


def purchase_of(
    event: Event, worth: Callable[[Event], int], can_lose: CanLose, memory: PriceMemory
) -> Purchase:
    """Value the event's invoice, session or payment intent. The result has no owner yet."""
    found = event.object
    price, currency = price_owed(found), found.get("currency")
    if not isinstance(worth, LineWorth):
        if type(total := call(worth, event)) is not int:
            raise ConfigurationError(
                f"worth= returned a {type(total).__name__}. Return an integer."
            )
        return Purchase.whole(total, price, currency, None, Valued.AS_A_WHOLE)

    stripe_lines = purchase_lines(event)
    own_ids = [id_of(line) or str(place) for place, line in enumerate(stripe_lines)]
    to_value = {}  # a proration that is taken from the lines that it credits has no worth itself
    for line_id, line in zip(own_ids, stripe_lines, strict=True):
        invoice, credited = credited_by(line)
        if invoice == found["id"]:
            is_taken_there = not set(credited).isdisjoint(own_ids)
        else:
            is_taken_there = invoice is not None and can_lose(invoice, credited)
        if not is_taken_there:
            to_value[line_id] = line
    worths = worth.of_lines(
        event, list(to_value.values()), memory, is_ours=len(to_value) < len(own_ids)
    )
    valuations, valued = dict(zip(to_value, worths, strict=True)), []
    for line_id, line, cost in zip(own_ids, stripe_lines, _costs(stripe_lines, price), strict=True):
        valuation = valuations.get(line_id, Valuation())
        valued.append(
            LedgerLine(
                line_id,
                valuation.worth,
                amount_of(line),
                cost,
                *period_of(line),
                price_of(line),
                product_of(line),
                quantity_of(line),
                *credited_by(line),
                valuation.is_dated,
                valuation.billing_day,
            )
        )
    return Purchase(price, currency, None, Valued.BY_LINE, tuple(valued))


def price_owed(purchase: Json) -> int:
    """What the customer owed for an invoice, a session or an intent, however it was paid."""
    return integer(purchase.get(_PRICE.get(purchase.get("object", ""), "total"))) or 0


def with_hold(purchase: Purchase, intent: Json, event: Event) -> Purchase:
    """Add the part of the intent's hold that was not captured, which is money that went back."""
    received = integer(intent.get("amount_received"))
    if received is None or received >= price_owed(intent):
        return purchase
    # Whether Stripe made a Refund of it depends on the API version of the capture, which no object
    # says. A Refund that is no later than the capture's own event can be nothing else.
    if "invoice" in intent or (integer(intent.get("created")) or 0) < _BASIL_RELEASED:
        until = _FOR_EVER
    else:
        until = 0 if event._was_fetched else event.created
    return purchase._replace(uncaptured=price_owed(intent) - received, hold_refunded_until=until)


def reversal_of(event: Event, invoices: Mapping[str, int]) -> Reversal:
    """The state of the event's refund or dispute. `invoices` are those that its intent paid."""
    found = event.object
    is_undone = not any(
        fact.object == found["object"] and fact.holds(found) for fact in facts.REVERSALS
    )
    return Reversal(
        found["object"] == "refund" and is_undone,
        event._as_of,
        is_undone,
        int(found["amount"]),
        found.get("currency"),
        integer(found.get("created")) or 0,
        dict(invoices) if len(invoices) > 1 else {},
    )


def credit_note_of(event: Event) -> CreditNote:
    found, named = event.object, Counter[str]()
    total = int(found["total"] if found.get("total") is not None else found["amount"])
    if found.get("status") == "void":
        return CreditNote(True, total, found.get("currency"))
    own_lines = lines(event)
    for line in own_lines:
        if invoice_line := id_of(line.get("invoice_line_item")):
            named[invoice_line] += amount_of(line)
    return CreditNote(
        False,
        total,
        found.get("currency"),
        integer(found.get("created")) or 0,
        dict(named),
        not all(line.get("invoice_line_item") for line in own_lines),
        _refunds_of(event, total),
        _prices_of_invoice_lines(event, named),
    )


def overpaid(invoice: Json) -> int:
    """How much more than was due has been paid, as when an invoice was paid twice."""
    # Before basil there is no field for it.
    owed = max(integer(invoice.get("amount_due")) or 0, price_owed(invoice))
    beyond_owed = (integer(invoice.get("amount_paid")) or 0) - owed if owed else 0
    return max(0, beyond_owed, integer(invoice.get("amount_overpaid")) or 0)


def _prices_of_invoice_lines(note: Event, line_ids: Collection[str]) -> dict[str, str]:
    """Return the price of each credited invoice line, to match it to a Checkout session's line.

    A subscription's invoice is never valued by a session's lines, so it gives nothing.
    """
    invoice = note._payment.invoice if line_ids else None
    if invoice is None or facts.subscription_of(invoice):
        return {}
    invoice_lines = lines(note._about(facts.INVOICE_PAID.types[0], invoice))
    prices = {str(id_of(line)): price_of(line) for line in invoice_lines}
    return {id: price for id, price in prices.items() if price and id in line_ids}


def _refunds_of(note: Event, total: int) -> dict[str, int]:
    found = note.object
    if "refunds" in found:
        paid_out = ((id_of(each.get("refund")), each) for each in found["refunds"] or ())
        return {refund: int(each["amount_refunded"]) for refund, each in paid_out if refund}
    # Before basil a note named one refund, and not how much of its total that was.
    if (refund := id_of(found.get("refund"))) is None:
        return {}
    if found.get("customer_balance_transaction"):
        return {refund: min(total, int(note._reads.fetch("refund", refund)["amount"]))}
    return {refund: total - (integer(found.get("out_of_band_amount")) or 0)}


def _costs(stripe_lines: Sequence[Json], price: int) -> list[Fraction]:
    """Each line's part of the price. What no line accounts for, such as shipping, is spread."""
    costs = [Fraction(_after_discounts_and_tax(line)) for line in stripe_lines]
    bearing = (
        [each > 0 for each in costs] if any(each > 0 for each in costs) else [True] * len(costs)
    )
    borne = sum(cost for cost, bears in zip(costs, bearing, strict=True) if bears)
    scale = max(Fraction(), 1 + Fraction(price - sum(costs)) / borne) if borne and price else 1
    return [cost * scale if bears else cost for cost, bears in zip(costs, bearing, strict=True)]


def _after_discounts_and_tax(line: Json) -> int:
    if line.get("amount_total") is not None:  # a session's line
        return int(line["amount_total"])
    taxes = line.get("taxes") or line.get("tax_amounts") or ()  # the second is from before basil
    added = (t for t in taxes if not t.get("inclusive") and t.get("tax_behavior") != "inclusive")
    discounts = line.get("discount_amounts") or ()
    return amount_of(line) + sum(map(amount_of, added)) - sum(map(amount_of, discounts))
