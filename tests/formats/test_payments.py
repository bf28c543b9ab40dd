import json

import pytest

from stripe_inbox import testing
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._verify.daily import DailyCheck
from tests.formats import payments
from tests.formats.record import PINNED
from tests.support.credits import Business, outcomes
from tests.support.payments import Purchase


@pytest.mark.parametrize("pin", [*PINNED.glob("*/payments.json")], ids=lambda pin: pin.parent.name)
def test_ledgers_links_closures_and_findings_carry_on(pin):
    snapshot = json.loads(pin.read_text())
    sales = {name: Purchase(**parts) for name, parts in snapshot["sales"].items()}
    with Business() as shop:
        payments.restore(shop, snapshot)
        runtime = shop.runtime
        subjects = Subjects(InboxSearch(runtime.reader), Links(runtime.control))

        [finding] = DailyCheck.read(runtime.control).rejudge(runtime.books(shop.app.manifest()))
        story = subjects.payment_of(sales["refunded"].charge["id"])
        totals = outcomes(shop.backfill("credits"))
        later = shop.stripe.add(snapshot["refund"] | {"id": "re_later", "amount": 200})
        shop.deliver(testing.event("refund.created", later, id="evt_later"))

        assert finding.payment.id == sales["missing"].id
        assert {row.object_id for row in story} == {sales["refunded"].id, snapshot["refund"]["id"]}
        assert totals == {"already_done": 2, "closed": 1, "run": 1}
        assert shop.balances() == {"refunded": 250, "missing": 500}
