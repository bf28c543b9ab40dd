"""What a line of a purchase says: its amount, its period, and how many units it bought."""

from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import dig, id_of, integer
from stripe_inbox._core.facts import subscription_of
from stripe_inbox._payments.months import months_before
from stripe_inbox.billing._lookups import is_proration, price_of
from stripe_inbox.errors import ObjectDeletedError, Reject

_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "year": 12}
_FEWEST_DAYS = _DAYS | {"month": 28, "year": 365}
_MOST_DAYS = _DAYS | {"month": 31, "year": 366}


def amount_of(line: Json) -> int:
    """What a line of an invoice or a session costs, before discounts."""
    given = (line.get(name) for name in ("amount", "amount_subtotal", "amount_total"))
    return next((int(each) for each in given if each is not None), 0)


def quantity_of(line: Json) -> Fraction:
    quantity = line.get("quantity_decimal") or line.get("quantity")
    return Fraction(1 if quantity is None else quantity)


def period_of(line: Json) -> tuple[int | None, int | None]:
    return integer(dig(line, "period", "start")), integer(dig(line, "period", "end"))


def product_of(line: Json) -> str | None:
    holders = (dig(line, "pricing", "price_details"), line.get("price"), line.get("plan"))
    return next(filter(None, (id_of(dig(each, "product")) for each in holders)), None)


def credited_by(line: Json) -> tuple[str | None, tuple[str, ...]]:
    """The invoice whose unused time a negative proration gives back, and that invoice's lines."""
    sources = (
        line,
        *(dig(line, "parent", f"{each}_item_details") for each in ("subscription", "invoice")),
    )
    for items in (dig(each, "proration_details", "credited_items") for each in sources):
        if items and items.get("invoice_line_items") and amount_of(line) <= 0:
            return id_of(items.get("invoice")), tuple(items["invoice_line_items"])
    return None, ()


def units_of(event: Event, line: Json) -> Fraction:
    """How many units of the price this line bought, each for a whole period. It may be negative."""
    amount = amount_of(line)
    if amount > 0 and not is_proration(line):
        return quantity_of(line)
    if (price_id := price_of(line)) is None:  # typed by hand, so there is no period to share
        return quantity_of(line) * (-1 if amount < 0 else 1)
    try:
        unit_amount = unit_amount_of(event, line, price_id)
    except ObjectDeletedError:
        if amount:
            raise
        return Fraction()
    if amount == 0 and not is_proration(line):  # a trial, unless the price is free
        return quantity_of(line) if unit_amount == 0 else Fraction()

    # Stripe discounts a proration before it reports it, and tiers have no single amount.
    amount_tells = unit_amount and not (
        is_proration(line)
        and (_is_discounted(event.object, line) or _was_discounted(event, line, unit_amount))
    )
    share = None if amount_tells else _share_of_period(event, line, price_id)
    if share is not None:
        return _sign(event, line) * quantity_of(line) * share
    if amount and not unit_amount:
        raise Reject(
            f"The price {price_id} has no single amount, and its line no period, so a share of it "
            "cannot be worked out. Give worth= a function of your own, then deploy and replay."
        )
    return amount / abs(unit_amount) if unit_amount else Fraction()


def _sign(event: Event, line: Json) -> int:
    """1 for time that was bought, -1 for time that was given back, and 0 for a trial."""
    if amount := amount_of(line):
        return 1 if amount > 0 else -1
    # The amount is zero, as with a free price or a full coupon, so look at the trial and the line's
    # description.
    if (integer(_subscription(event).get("trial_end")) or 0) > (period_of(line)[0] or 0):
        return 0
    is_unused = credited_by(line)[0] or str(line.get("description")).startswith("Unused time")
    return -1 if is_unused else 1


def _is_discounted(invoice: Json, line: Json) -> bool:
    signs = ("discount", "discounts", "discount_amounts", "total_discount_amounts")
    return any(each.get(sign) for each in (invoice, line) for sign in signs)


def _was_discounted(event: Event, line: Json, unit_amount: Fraction) -> bool:
    """Whether a proration costs clearly less than its part of a period does at the full price.

    One that waits for the renewal can outlive the coupon that lowered it, and its invoice then
    names no discount. The margin is a day and a cent, with every month counted as a long one.
    """
    start, end = period_of(line)
    interval, count = _interval(event, line, str(price_of(line)))
    if not (start and end and interval in _MOST_DAYS):
        return False
    days = Fraction(end - start, 86400)
    if days >= _FEWEST_DAYS[interval] * count:  # it may be a whole period, which tells nothing
        return False
    least = abs(unit_amount) * quantity_of(line) * (days - 1) / (_MOST_DAYS[interval] * count)
    return abs(amount_of(line)) + 1 < least


def _interval(event: Event, line: Json, price_id: str) -> tuple[str | None, int]:
    """How often the price is billed, such as `("month", 3)`."""
    recurring = whole_price(event, line, price_id).get("recurring") or line.get("plan") or {}
    return recurring.get("interval"), int(recurring.get("interval_count") or 1)


def _share_of_period(event: Event, line: Json, price_id: str) -> Fraction | None:
    """The line's period over the whole billing period that ends with it. None if it has none."""
    start, end = period_of(line)
    if not (start and end and is_proration(line)):
        return None
    interval, count = _interval(event, line, price_id)
    ends = datetime.fromtimestamp(end, UTC)
    if interval in _DAYS:
        begins = ends - timedelta(days=_DAYS[interval] * count)
    elif interval in _MONTHS:
        begins = months_before(ends, _MONTHS[interval] * count, _billing_day(event, ends))
    else:
        return None
    return Fraction(end - start, end - int(begins.timestamp()))


def billing_day_of(event: Event, line: Json, start: int, end: int) -> int:
    """The day on which the months of the line's period turn.

    A whole period begins and ends on that day, unless a month is too short, so a renewal needs no
    read. A proration begins on any day.
    """
    ends = datetime.fromtimestamp(end, UTC)
    if is_proration(line):
        return _billing_day(event, ends)
    is_months_end = ends.day == monthrange(ends.year, ends.month)[1]
    return max(ends.day, datetime.fromtimestamp(start, UTC).day) if is_months_end else ends.day


def _billing_day(event: Event, ends: datetime) -> int:
    """The day of the month on which the subscription renews, given the end of one period.

    The end alone may not tell: a period that ends on 28 February may have begun on any of January's
    last four days.
    """
    if ends.day == monthrange(ends.year, ends.month)[1] < 31 and (
        anchor := integer(_subscription(event).get("billing_cycle_anchor"))
    ):
        return max(ends.day, datetime.fromtimestamp(anchor, UTC).day)
    return ends.day


def _subscription(invoice: Event) -> Json:
    with suppress(ObjectDeletedError):
        if subscription := subscription_of(invoice.object):
            return invoice._reads.fetch("subscription", subscription)
    return {}


def whole_price(event: Event, line: Json, price_id: str) -> Json:
    price = line.get("price")  # before basil, a line held the whole of it
    if isinstance(price, dict) and "unit_amount" in price:
        return price
    return event._reads.fetch("price", price_id)


def unit_amount_of(event: Event, line: Json, price_id: str) -> Fraction | None:
    """What one unit costs in the line's currency. None for a price with tiers."""
    price = option = whole_price(event, line, price_id)
    if (currency := line.get("currency")) and price.get("currency") not in (None, currency):
        expanded = event._reads.fetch("price", price_id, expand=["currency_options"])
        option = dig(expanded, "currency_options", currency) or {}
    if (amount := option.get("unit_amount_decimal") or option.get("unit_amount")) is None:
        return None
    return Fraction(amount) / int(dig(price, "transform_quantity", "divide_by") or 1)
