"""What the commands say when an endpoint and a key were made before credit notes counted."""

import json
from math import inf

from stripe_inbox.cli._doctor.permissions import needs
from tests.support.credits import credits_app
from tests.support.invoicing import Invoicing


def test_status_names_the_types_that_the_endpoint_lacks(shop):
    types = [each for each in shop.stepper.app.manifest().types if "credit_note" not in each]
    endpoint = {"id": "we_1", "object": "webhook_endpoint", "url": shop.stripe.url}
    shop.stripe.add(endpoint | {"enabled_events": types})
    shop.check_daily()
    said = " ".join(shop.cli("status").output.split())
    assert "credit_note.created, credit_note.voided to this inbox. Run `stripe-inbox setup`" in said

    shop.stripe.add(endpoint | {"enabled_events": shop.stepper.app.manifest().types})
    shop.check_daily()
    assert "does not send" not in shop.cli("status").output


def test_doctor_asks_for_credit_notes_and_does_not_fail_without_them():
    def asked(**options):
        needed = needs(credits_app(**options).manifest(), [])
        return {need.is_vital for need in needed if need.path == "/v1/credit_notes"}

    assert (asked(), asked(credit_notes=False)) == ({False}, set())


def test_each_command_names_the_permission_that_the_key_lacks(shop):
    shop.stripe.fail(403, times=inf, path="/v1/credit_notes")
    shop.hear_of(shop.pay.checkout())
    shop.check_daily()
    backfill = ("backfill", "--operation", "credits", "--yes")

    for command in (("verify",), backfill):
        assert shop.cli(*command).exit_code == 0
    for command in (("status",), ("verify",), backfill):
        assert "Not checked: credit notes" in shop.cli(*command).output

    pay = Invoicing(shop.stripe, start=shop.pay.now)
    pay.credit_note(pay.bill(pay.item("price_pro")))
    result = shop.cli(*backfill, "--json")
    assert (result.exit_code, [*json.loads(result.stdout)["not_checked"]]) == (1, ["credit_note"])
