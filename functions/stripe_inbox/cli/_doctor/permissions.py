"""What the deployed app reads from Stripe, and so what a restricted key must allow."""

from collections.abc import Iterator
from typing import NamedTuple

from stripe_inbox._clients.endpoints import DESTINATIONS, ENDPOINTS, Endpoint
from stripe_inbox._core.facts import (
    CREDIT_NOTE_ISSUED,
    FACTS,
    INVOICE_PAID,
    PAYMENT_SUCCEEDED,
    Fact,
)
from stripe_inbox._core.manifest import TRACKER, Manifest
from stripe_inbox._reconciler.payments.scope import to_judge, to_run, to_verify
from stripe_inbox._reconciler.twins import THIN_EVENTS

_SESSIONS, _SUBSCRIPTIONS = "/v1/checkout/sessions", "/v1/subscriptions"
_INVOICE_PAYMENTS = "/v1/invoice_payments"
_GRANTS = (_SESSIONS, "/v1/invoices", _INVOICE_PAYMENTS, "/v1/prices", "/v1/charges")


class Need(NamedTuple):
    path: str  # of a list that takes the permission
    purpose: str
    is_vital: bool = True  # without it events die, or a lost payment goes unnoticed


def needs(app: Manifest, endpoints: list[Endpoint]) -> Iterator[Need]:
    yield Need("/v1/events", "the reconciler")
    yield from (Need(path, "the reconciler", is_vital=False) for path in (ENDPOINTS, DESTINATIONS))
    if any(each.connect for each in endpoints):
        yield Need("/v1/accounts", "the reconciler")
    if any(each.thin for each in endpoints):
        yield Need(THIN_EVENTS, "the reconciler")
        names = (name for each in app.operations.values() for name in each.facts)
        triggered = (FACTS[name] for name in names if name in FACTS)
        yield from (Need(_list_of(fact), "thin events") for fact in triggered)
    if app.grants:
        yield from (Need(path, "grants") for path in _GRANTS)
        yield Need("/v1/products", "grants, if by_line reads line.product", is_vital=False)
    if any(
        each.group and CREDIT_NOTE_ISSUED.name in each.facts for each in app.operations.values()
    ):
        yield Need(_list_of(CREDIT_NOTE_ISSUED), "grants, if a note has many lines", is_vital=False)
    if app.has_owners:
        yield from (Need(path, "billing.reference") for path in (_SESSIONS, _SUBSCRIPTIONS))
        yield Need("/v1/customers", "an owner in the customer's metadata", is_vital=False)
        for path in (_INVOICE_PAYMENTS, _list_of(PAYMENT_SUCCEEDED)):
            yield Need(path, "finding whose a refund or a dispute is", is_vital=False)
    if TRACKER in app.operations:
        yield Need(_SUBSCRIPTIONS, "the subscription tracker")
    for scope, purpose, is_vital in (
        (to_judge(app), "the daily check", True),
        (to_verify(app), "verify", False),
        (to_run(app), "backfill and fulfil", False),
    ):
        for fact in scope:  # without credit notes these still run, and say what they left out
            is_optional = fact.object == CREDIT_NOTE_ISSUED.object
            yield Need(_list_of(fact), purpose, is_vital and not is_optional)
        if INVOICE_PAID in scope and PAYMENT_SUCCEEDED in scope:
            yield Need(_INVOICE_PAYMENTS, purpose, is_vital)


def _list_of(fact: Fact) -> str:
    return f"/v1/{fact.object.replace('.', '/')}s"
