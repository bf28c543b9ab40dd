"""Test handlers through the real pipeline, with no AWS and no Stripe."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stripe_inbox.testing._builders import (
        charge,
        checkout_session,
        credit_note,
        dispute,
        event,
        invoice,
        invoice_payment,
        line,
        refund,
        subscription,
        thin_event,
        twin,
    )
    from stripe_inbox.testing._checks import check_exactly_once
    from stripe_inbox.testing._clock import SimulatedClock
    from stripe_inbox.testing._fake_stripe import FakeStripe
    from stripe_inbox.testing._harness import Harness

__all__ = [
    "FakeStripe",
    "Harness",
    "SimulatedClock",
    "charge",
    "check_exactly_once",
    "checkout_session",
    "credit_note",
    "dispute",
    "event",
    "invoice",
    "invoice_payment",
    "line",
    "refund",
    "subscription",
    "thin_event",
    "twin",
]

# Loaded on first use: pytest imports this package, for the plugin, in every project that has it.
_HOMES = dict.fromkeys(__all__, "_builders") | {
    "FakeStripe": "_fake_stripe",
    "Harness": "_harness",
    "SimulatedClock": "_clock",
    "check_exactly_once": "_checks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
