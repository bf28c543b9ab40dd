"""What we say to Stripe, against the installed SDK. `stripe_requests` does so for every test."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest
import stripe
from stripe.events._event_classes import _V2_EVENT_CLASS_LOOKUP
from stripe.params import WebhookEndpointCreateParams

import stripe_inbox
from stripe_inbox._app.event import _IRREGULAR
from stripe_inbox._clients.stripe import API_VERSION, known_event_types, known_thin_types
from stripe_inbox._core.event_types import thin_twin
from stripe_inbox._core.facts import FACTS
from stripe_inbox.testing._fake_stripe import ApiRequest
from stripe_inbox.testing._stripe_objects import FILTERS
from tests.support.stripe_sdk import faults_of

DESTINATION = {"name": "a", "type": "webhook_endpoint", "enabled_events": []}


def test_our_api_version_and_event_types_are_those_of_the_pinned_sdk():
    """After raising the pin, change `API_VERSION` and stripe_event_types.txt until this passes."""
    (literal,) = get_args(WebhookEndpointCreateParams.__annotations__["enabled_events"])
    assert stripe.api_version == API_VERSION
    assert known_event_types() == set(get_args(literal))
    assert known_thin_types() == set(_V2_EVENT_CLASS_LOOKUP)


@pytest.mark.parametrize(
    ("method", "path", "params", "fault"),
    [
        ("GET", "/v1/invoice", {}, "no such route"),
        ("DELETE", "/v1/events/evt_1", {}, "no such route"),
        ("GET", "/v1/refunds", {"status": "succeeded"}, "no parameter .status"),
        ("GET", "/v1/invoices", {"status": "payed"}, ".status cannot be 'payed'"),
        ("GET", "/v1/events", {"created": {"gte": "2026-01-01"}}, "cannot be"),
        ("GET", "/v1/events", {"types": ["v1.invoice.paid"]}, "no type v1.invoice.paid"),
        ("GET", "/v2/core/events", {"starting_after": "evt_1"}, "no parameter .starting_after"),
        ("GET", "/v2/core/events", {"created": {"gte": 1}}, ".created.gte cannot be 1"),
        ("POST", "/v2/core/event_destinations", DESTINATION, ".event_payload is required"),
    ],
)
def test_a_wrong_request_is_found(method, path, params, fault):
    [found] = faults_of(ApiRequest(method, path, params, {}))
    assert fault in found


def test_each_list_and_object_that_we_may_ask_for_has_a_route():
    lists = [(fact.path, dict(fact.filters)) for fact in FACTS.values() if fact.path]
    objects = [("/v1/" + re.sub(r"{\w+}", "x", path), {}) for path in _IRREGULAR.values()]
    for path, params in [*lists, *objects, *((path, {}) for path in FILTERS)]:
        assert faults_of(ApiRequest("GET", path, params, {})) == []


def test_each_triggers_type_exists_in_both_kinds():
    types = {each for fact in FACTS.values() for each in fact.types}
    assert types <= known_event_types()
    assert set(map(thin_twin, types)) <= known_thin_types()


def test_each_type_that_the_source_names_exists():
    known = known_event_types() | known_thin_types()
    families = {each.partition(".")[0] for each in known}
    named = {
        node.value
        for file in Path(stripe_inbox.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant)
        and re.fullmatch(r"\w+(\.\w+)+", str(node.value))
        and str(node.value).partition(".")[0] in families
    }
    kinds_of_object = {
        *("checkout.session", "v2.core.event", "v2.core.event_destination"),
        *_IRREGULAR,
    }
    assert "invoice.paid" in named
    assert named - known - kinds_of_object - {"billing.reference"} == set()
