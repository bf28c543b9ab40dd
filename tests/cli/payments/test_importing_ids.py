"""`keys import` protects the payments that it is given, or refuses the file."""

import pytest

from stripe_inbox import billing
from tests.support.credits import operation, plain_app


@pytest.fixture
def load(cli, tmp_path):
    def load(*lines, name="credits"):
        (tmp_path / "keys.csv").write_text("\n".join(lines))
        return cli("keys", "import", "--operation", name, tmp_path / "keys.csv", "--yes")

    return load


@pytest.mark.parametrize("kept", ["intent", "charge", "session"])
def test_any_id_of_a_payment_protects_it_and_no_other(shop, load, kept):
    old = [shop.pay.checkout(), shop.pay.checkout(invoice=True), shop.pay.subscribe()]
    new = shop.pay.checkout(owner="ann")

    assert load(*(getattr(each, kept)["id"] for each in old)).exit_code == 0

    assert set(shop.stepper.claims()) == {f"credits#{each.id}" for each in old}
    shop.hear_of(*old, new)
    assert shop.balances() == {"ann": 500}


@pytest.mark.parametrize(
    ("trigger", "given", "keyed_on"),
    [
        (billing.checkout_paid, "intent", "session"),
        (billing.invoice_paid, "charge", "invoice"),
        (billing.payment_succeeded, "session", "intent"),
    ],
)
def test_a_trigger_gets_the_id_of_its_own_object(seller, load, trigger, given, keyed_on):
    shop = seller(operation(plain_app(), "ship", trigger()))
    purchase = shop.pay.checkout(invoice=True)

    assert "1 id, by asking Stripe" in load(getattr(purchase, given)["id"], name="ship").stdout

    assert list(shop.stepper.claims()) == ["ship#" + getattr(purchase, keyed_on)["id"]]


def test_what_is_a_key_already_needs_no_request_and_titles_are_named(shop, load):
    shop.stripe_secrets.save_api_key("unset")
    ids = ["in_1", "re_1", "du_1", "cn_1"]

    result = load("# Exported today", "id", *ids)

    assert set(shop.stepper.claims()) == {f"credits#{each}" for each in ids}
    assert "Left out row 1" in result.stdout
    assert "Store an API key" in load("pi_1").stderr


def test_what_would_protect_nothing_is_refused(seller, load):
    shop = seller(operation(plain_app(), "ship", billing.invoice_paid()))
    assert "has none" in load(shop.pay.checkout().id, name="ship").stderr
    assert "protect nothing" in load("re_1", name="ship").stderr
    assert shop.stepper.claims() == {}


def test_so_it_is_for_a_grants(shop, load):
    for result, why in [
        (load("in_1", "evt_1"), "protect nothing"),
        (load("in_1", "pi_1"), "unknown to Stripe"),
        (load("in_1,500", "in_2,500"), "2 columns"),
        (load("re_1", name="credits:reversal"), "--operation credits."),
    ]:
        assert (result.exit_code, why in result.stderr) == (1, True), result.output
    assert shop.stepper.claims() == {}
