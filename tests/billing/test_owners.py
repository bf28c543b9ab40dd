import json
from uuid import UUID

import pytest

from stripe_inbox import Event, billing
from stripe_inbox import testing as t
from stripe_inbox._app.event import Owners
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.errors import ConfigurationError
from tests.support.payments import ACACIA, BASIL, Payments


@pytest.fixture
def seen(fake):
    def seen(event, owner=None):
        gateway = StripeGateway(lambda: fake.api_key, fake.url)
        return Event(Envelope.parse(json.dumps(event).encode()), gateway, Owners(owner))

    return seen


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_the_nearest_reference_counts(fake, seen, version):
    def references(*subjects):
        return [billing.reference(seen(t.event("any", each)), "user_id") for each in subjects]

    def naming(user):
        return {"metadata": {"user_id": user}}

    pay = Payments(fake, version=version)
    copied = pay.subscribe(owner="session", **naming("copy")).invoice
    both = t.checkout_session(client_reference_id="reference", **naming("own"))
    assert references(both, copied | naming("own"), copied) == ["reference", "own", "copy"]
    assert fake.requests == []

    plan = pay.subscribe(owner="session")
    family = plan.subscription, plan.invoice, pay.invoice(of=plan).invoice
    assert references(*family) == ["session"] * 3
    fake.add(plan.session | {"client_reference_id": None} | naming("session's metadata"))
    assert references(*family) == ["session's metadata"] * 3
    fake.add(plan.subscription | naming("set later"))
    assert references(plan.invoice) == ["set later"]

    bare = pay.subscribe(session=False).invoice, pay.invoice().invoice, pay.checkout().session
    assert references(*bare) == [None] * 3


def test_a_thin_event_has_its_objects_id_and_reference(fake, seen):
    session = Payments(fake).checkout(owner="ann").session
    event = seen(t.thin_event("v1.checkout.session.completed", session))
    assert (event.object_id, billing.reference(event, "user_id")) == (session["id"], "ann")


@pytest.mark.parametrize(
    ("answer", "owner"),
    [("ann", "ann"), (0, 0), ("", None), (None, None), (UUID(int=1), str(UUID(int=1)))],
)
def test_the_owner_is_the_functions_answer_which_is_asked_for_once(seen, answer, owner):
    asked = []
    event = seen(t.event("invoice.paid", t.invoice()), lambda each: asked.append(each) or answer)
    assert (event.owner, event.owner, asked) == (owner, owner, [event])


def test_with_no_function_the_owner_is_the_customer(seen):
    assert seen(t.event("invoice.paid", t.invoice())).owner == "cus_1"


@pytest.mark.parametrize("answer", [True, 1.5, {"id": "ann"}])
def test_an_answer_that_is_no_id_is_refused(seen, answer):
    with pytest.raises(ConfigurationError, match="Return the user's id"):
        _ = seen(t.event("invoice.paid", t.invoice()), lambda event: answer).owner
