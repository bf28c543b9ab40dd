"""The price list. It goes by product, so a new price for a product needs no deploy."""

from stripe_inbox import Reject, Skip, billing

BASIC, PRO, TEAM = "prod_basic", "prod_pro", "prod_team"
PACK, ANY_AMOUNT, LIFETIME = "prod_pack", "prod_any_amount", "prod_lifetime"

CREDITS = {
    # For each month, whether the price is monthly or yearly. What is not spent in it is lost.
    BASIC: billing.Allowance(1000, every="month"),
    PRO: billing.Allowance(4000, every="month"),
    TEAM: billing.Allowance(2000, every="month"),  # for each seat
    # These never expire.
    PACK: 500,
    LIFETIME: 10_000,
}
CENTS_PER_CREDIT = 2  # where the customer chooses the amount


def worth(line: billing.Line) -> int | billing.Allowance:
    """What one unit brings. Quantities, trials, plan changes and refunds follow from that."""
    if line.purchase["object"] == "payment_intent":
        if line.purchase["metadata"].get("purpose") != "top_up":
            raise Skip("This payment intent is not an automatic top-up.")
        return _by_amount(line)
    product = line.price["product"] if line.price else None
    if product == ANY_AMOUNT:
        return _by_amount(line)
    if product not in CREDITS:
        raise Reject(f"Add the product {product} to shop/prices.py, then deploy and replay.")
    return CREDITS[product]


def _by_amount(line: billing.Line) -> int:
    if line.purchase["currency"] != "usd":
        raise Reject("CENTS_PER_CREDIT is for dollars. Add this currency, then deploy and replay.")
    return line.unit_amount // CENTS_PER_CREDIT
