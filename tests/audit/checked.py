"""An inbox on the in-process AWS, with a Stripe account, whose daily check a test runs."""

from contextlib import contextmanager
from datetime import timedelta

from stripe_inbox import Reject, Skip, billing
from stripe_inbox._verify.daily import check_payments
from stripe_inbox.cli._secret import StripeSecrets
from stripe_inbox.testing import FakeStripe
from tests.support import in_process_aws
from tests.support.credits import credits_app
from tests.support.payments import WORTH, Payments
from tests.support.stepper import Stepper, this_second

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def worth(line):
    """All that a handler writes says "hush"."""
    if line.quantity == 7:
        raise Skip("hush")
    if line.quantity == 13:
        raise Reject("hush")
    return WORTH[line.price["id"]]


class Checked(Stepper):
    """It is noon, the cut-over was ten days ago, and its customers paid yesterday."""

    def __init__(self, stripe, app):
        noon = this_second().replace(hour=12, minute=0, second=0) + DAY
        settings = {"stripe_api_base": stripe.url, "reconcile_since": (noon - 10 * DAY).isoformat()}
        super().__init__(in_process_aws.session(), app, **settings)
        self.clock.sleep((noon - self.clock.now()).total_seconds())
        self.stripe, self.pay = stripe, Payments(stripe, start=noon - DAY)
        StripeSecrets(self.runtime).save_api_key(stripe.api_key)

    def hear_of(self, *happenings):
        self.deliver(*(event for each in happenings for event in each.events))

    def check(self, after=timedelta(), **options):
        self.clock.sleep(after.total_seconds())
        books = self.runtime.books(self.app.manifest())
        return check_payments(books, self.runtime.telemetry, **options)


@contextmanager
def checked(app=None):
    with FakeStripe() as stripe:
        yield Checked(stripe, app or credits_app(worth=billing.by_line(worth)))
