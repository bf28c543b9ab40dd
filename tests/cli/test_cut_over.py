"""The steps of docs/guides/cut-over.md, with payments on every side of the switch."""

import json
from collections import Counter
from datetime import timedelta

import pytest

from stripe_inbox.testing import FakeStripe
from tests.support.shop import balances, event
from tests.support.stepper import this_second


class OldWebhook:
    """Grants once for each invoice in its records. Stripe retries whatever it answers with 503."""

    def __init__(self):
        self.records, self.grants, self.retries, self.up = set(), Counter(), [], True

    def receive(self, paid):
        invoice = paid["data"]["object"]
        if not self.up:
            self.retries.append(paid)
        elif invoice["id"] not in self.records:
            self.records.add(invoice["id"])
            self.grants[invoice["customer"]] += 1

    def restart(self):
        self.up = True
        while self.retries:
            self.receive(self.retries.pop())


class PauseSwitch:
    def __init__(self, stepper, stripe, cli, folder):
        self.stepper, self.stripe, self.cli, self.folder = stepper, stripe, cli, folder
        self.old, self.paid, self.has_new_endpoint, self.events = OldWebhook(), set(), False, 0

    def report(self, name, **ago):
        """Stripe reports that this customer's one invoice is paid."""
        self.stepper.clock.sleep(10)
        self.events += 1
        created = int((self.stepper.clock.now() - timedelta(**ago)).timestamp())
        paid = event(f"evt_{self.events}", id=f"in_1{name}", customer=name) | {"created": created}
        self.paid.add(name)
        self.stripe.add(paid)
        self.old.receive(paid)
        if self.has_new_endpoint:
            self.stepper.deliver(paid)

    def run(self, *arguments, stdin=None):
        result = self.cli(*arguments, "--json", stdin=stdin)
        assert result.exit_code == 0, result.output
        self.stepper.drain()
        return json.loads(result.stdout)

    def import_keys(self):
        export = self.folder / "done.csv"
        export.write_text("\n".join(["invoice_id", *sorted(self.old.records)]))
        self.run("keys", "import", "--operation", "grant", export, "--yes")

    def granted_here(self):
        return Counter({name: int(total) // 500 for name, total in balances(self.stepper).items()})

    def wrong(self):
        """Each customer who was not granted exactly once, with the number of grants."""
        grants = self.old.grants + self.granted_here()
        return {name: grants[name] for name in self.paid if grants[name] != 1}


@pytest.fixture
def switch(deploy, cli, tmp_path, monkeypatch):
    """Steps 1 to 3: the inbox is deployed and paused, and the old webhook has been stopped."""
    since = (this_second() - timedelta(days=3)).isoformat()
    with FakeStripe() as stripe:
        stepper = deploy(start_paused=True, reconcile_since=since, stripe_api_base=stripe.url)
        monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: stepper.clock)
        switch = PauseSwitch(stepper, stripe, cli, tmp_path)
        switch.report("archived", days=20)
        switch.old.records.clear()  # so only reconcile_since protects that one
        switch.report("earlier", days=10)
        switch.report("recent", days=1)
        switch.old.up = False
        switch.report("failed", hours=2)
        switch.old.up = True

        switch.run("secret", "--api-key", "--yes", stdin="sk_test_1")
        switch.has_new_endpoint = True
        switch.report("overlap")

        switch.old.up = False
        switch.report("between")
        yield switch


def test_every_payment_is_granted_once(switch):
    stepper = switch.stepper
    switch.import_keys()
    assert switch.run("reconcile")["recovered"] == 2
    assert stepper.shop.runs == []

    switch.run("resume", "--yes")
    for name in ("after", "earlier", "overlap"):  # a new payment, and twins of two old ones
        switch.report(name)

    assert switch.wrong() == {}
    assert set(switch.granted_here()) == {"failed", "between", "after"}
    assert len(stepper.shop.receipts) == 3
    assert set(stepper.rows().values()) == {"processed"}
    imported = {key for key, event_id in stepper.claims().items() if event_id is None}
    assert imported == {"grant#in_1earlier", "grant#in_1recent", "grant#in_1overlap"}


def test_without_the_import_and_the_reconciler_it_goes_wrong(switch):
    switch.run("resume", "--yes")
    assert switch.wrong() == {"overlap": 2, "failed": 0}


def test_the_way_back_and_a_second_try(switch):
    switch.import_keys()
    switch.run("reconcile")
    switch.run("resume", "--yes")
    switch.report("after")

    switch.run("pause", "--yes")
    switch.stepper.clock.sleep(60)
    switch.report("paused")
    listed = switch.run("events", "list")
    assert listed["next"] is None
    switch.old.records |= {
        operation["key"]
        for row in listed["events"]
        for operation in row["operations"]
        if operation["outcome"] == "committed"
    }
    switch.old.restart()
    switch.report("back")
    assert switch.wrong() == {}
    assert set(switch.granted_here()) == {"failed", "between", "after"}

    switch.old.up = False
    switch.import_keys()
    switch.run("resume", "--yes")
    switch.report("again")
    assert switch.wrong() == {}
    assert set(switch.stepper.rows().values()) == {"processed"}
