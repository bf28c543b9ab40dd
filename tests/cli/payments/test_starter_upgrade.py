"""The changelog's steps for a stack that runs the starter, through the commands that it prints."""

import re
import shlex

from stripe_inbox._keys.first_deployed import note_deploy
from stripe_inbox.starter import handlers
from tests.starter import old_starter
from tests.starter.test_upgrade import CHANGELOG, with_the_flat_worth
from tests.support.payments import bought

STEPS = CHANGELOG.partition("### If you run the starter")[2].partition("\n### ")[0]


def test_the_steps_end_with_the_right_balance_and_verify_ok(seller):
    secret, setup, adopt, status, verify = map(
        shlex.split, re.findall(r"`stripe-inbox ([^`]+)`", STEPS)
    )
    shop = seller(old_starter.app)
    pay = shop.pay

    def run(*arguments, exit_code=0, **options):
        result = shop.cli(*arguments, **options)
        assert result.exit_code == exit_code, result.output
        return result.stdout

    def deploy(app):
        note_deploy(shop.stepper.runtime.control, app.manifest(), shop.stepper.app.manifest())
        shop.deploy(app)

    def balance():
        shop.stepper.drain()
        [item] = shop.stepper.items("credits")
        return item["balance"]

    run(*setup, "--yes")
    seats, refunded = pay.subscribe(bought(quantity=3)), pay.checkout(invoice=True)
    shop.hear_of(seats, refunded, pay.checkout(), pay.refund(refunded))
    assert balance() == 1000

    run(*secret, stdin=shop.stripe.api_key)
    deploy(with_the_flat_worth())
    run(*setup, "--yes")
    [endpoint] = shop.endpoints()
    assert "refund.created" in endpoint["enabled_events"]
    run(*adopt, "--yes")
    assert balance() == 500
    run(*status)

    deploy(handlers.app)
    [remedy] = re.findall(r"stripe-inbox (backfill .*)", run(*verify, exit_code=1))
    run(*shlex.split(remedy), "--yes")
    assert balance() == 1000  # the pack
    shop.hear_of(pay.refund(seats))
    assert balance() == 500
    run(*verify)
