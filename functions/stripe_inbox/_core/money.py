"""Amounts for people. Stripe counts in each currency's smallest unit, not always in cents."""

from decimal import Decimal

# ISK and UGX have no smaller coin either, but Stripe still counts them in hundredths.
_DECIMALS = {
    **dict.fromkeys(("bif", "clp", "djf", "gnf", "jpy", "kmf", "krw", "mga"), 0),
    **dict.fromkeys(("pyg", "rwf", "vnd", "vuv", "xaf", "xof", "xpf"), 0),
    **dict.fromkeys(("bhd", "jod", "kwd", "omr", "tnd"), 3),
}


def in_major_units(amount: int, currency: str | None) -> Decimal:
    return Decimal(amount).scaleb(-_DECIMALS.get((currency or "").lower(), 2))


def money(amount: int, currency: str | None) -> str:
    return f"{in_major_units(amount, currency):,} {currency.upper()}" if currency else "-"
