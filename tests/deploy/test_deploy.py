"""`cdk deploy` of app.py, signed requests through the bundled Lambdas, then a second deploy."""

import hmac
import json
import os
import time
from urllib.parse import urlsplit

import pytest
import urllib3

from stripe_inbox import testing
from stripe_inbox._clients.dynamodb import from_wire
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._core.settings import Deployment
from stripe_inbox._keys.encoding import OperationKey
from tests.dev.dev_process import eventually

pytestmark = pytest.mark.skipif(
    os.environ.get("STRIPE_INBOX_TEST_DEPLOY") != "1",
    reason="installs the CDK CLI and takes minutes: set STRIPE_INBOX_TEST_DEPLOY=1",
)

SECRET = "whsec_deploy_test"
SECOND_APP = "--app=python3 tests/deploy/second_app.py"


def invoice_paid(event_id, invoice_id, customer="cus_1"):
    invoice = testing.invoice(invoice_id, customer=customer)
    return {
        "id": event_id,
        "object": "event",
        "type": "invoice.paid",
        "created": int(time.time()),
        "livemode": False,
        "data": {"object": invoice},
    }


def receipt_of(invoice_id):
    return OperationKey.of("grant-credits", invoice_id).message_id("receipt", 1)


class Deployed:
    def __init__(self, cloud, *arguments, **options):
        self.cloud, self.deployment = (
            cloud,
            Deployment.from_dict(cloud.deploy(*arguments, **options)),
        )
        self.settings = self.deployment.settings
        self.dynamodb = cloud.client("dynamodb")

    def set_secret(self):
        self.cloud.client("secretsmanager").put_secret_value(
            SecretId=self.settings.signing_secret_id, SecretString=SECRET
        )

    def post(self, event, secret=SECRET):
        body, now = json.dumps(event), int(time.time())
        signature = hmac.new(secret.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
        headers = {"Stripe-Signature": f"t={now},v1={signature}"}
        return self._request("POST", self.deployment.webhook_url, body=body, headers=headers)

    def audit(self, path="", accept="application/json", password=None):
        stored = self.cloud.client("secretsmanager").get_secret_value(
            SecretId=self.settings.audit_secret_id
        )
        headers = urllib3.make_headers(basic_auth=f"audit:{password or stored['SecretString']}")
        url = self.deployment.audit_url + path
        return self._request("GET", url, headers=headers | {"accept": accept})

    def _request(self, method, deployed_url, **options):
        url = urlsplit(deployed_url)
        emulated = f"{self.cloud.url}/_aws/execute-api/{url.hostname.split('.')[0]}{url.path}"
        return urllib3.request(method, emulated, timeout=60, **options)

    def invoke(self, name, event="{}"):
        reply = self.cloud.client("lambda").invoke(
            FunctionName=self._function(name)["FunctionName"], Payload=event
        )
        assert "FunctionError" not in reply, reply["Payload"].read()

    def scheduled_inputs(self, name):
        events, arn = self.cloud.client("events"), self._function(name)["FunctionArn"]
        rules = (rule["Name"] for rule in events.list_rules()["Rules"])
        targets = [t for rule in rules for t in events.list_targets_by_rule(Rule=rule)["Targets"]]
        return [target["Input"] for target in targets if target["Arn"] == arn]

    def _function(self, name):
        functions = self.cloud.client("lambda").list_functions()["Functions"]
        return next(each for each in functions if name in each["Handler"])

    def scan(self, table):
        return {i["id"]["S"]: from_wire(i) for i in self.dynamodb.scan(TableName=table)["Items"]}

    def settled_rows(self, customer="cus_1"):
        def settled():
            rows = self.scan(self.settings.inbox_table)
            return {row["state"] for row in rows.values()} == {"processed"} and rows

        eventually(settled, 60)
        return {name for name, row in settled().items() if row["customer"] == customer}

    def keys(self):
        items = self.scan(self.settings.keys_table).items()  # ledgers too
        return {key: item["event_id"] for key, item in items if "committed_at" in item}

    def balance(self, customer="cus_1"):
        key = {"customer": {"S": customer}}
        item = self.dynamodb.get_item(TableName=self.settings.tables["credits"], Key=key)["Item"]
        return int(item["balance"]["N"])


@pytest.fixture(scope="module")
def inbox(cloud):
    return Deployed(cloud)


@pytest.fixture(scope="module")
def mailbox(cloud):
    return cloud.scratch / "mailbox"


@pytest.fixture(scope="module")
def redeployed(cloud, inbox, mailbox):
    inbox.set_secret()
    assert inbox.post(invoice_paid("evt_before", "in_before", "cus_2")).status == 200
    inbox.settled_rows()
    return Deployed(cloud, SECOND_APP, f"--context=mailbox={mailbox}")


def test_a_deployed_stack_waits_for_its_secret_then_grants_once(inbox):
    first = invoice_paid("evt_first", "in_1")
    assert inbox.post(first).status == 503
    assert inbox.scan(inbox.settings.inbox_table) == {}

    inbox.set_secret()
    assert inbox.post(first, secret="whsec_another").status == 400
    assert inbox.post(first).json() == {"received": True, "duplicate": False}
    assert inbox.post(first).json() == {"received": True, "duplicate": True}
    twin = invoice_paid("evt_twin", "in_1")
    assert inbox.post(twin).json() == {"received": True, "duplicate": False}

    assert inbox.settled_rows() == {"evt_first", "evt_twin", receipt_of("in_1")}
    assert list(inbox.keys()) == ["grant-credits#in_1"]
    assert inbox.balance() == 500
    receipt = inbox.scan(inbox.settings.inbox_table)[receipt_of("in_1")]
    assert (receipt["type"], receipt["attempts"]) == ("receipt", 1)


def test_the_scheduled_lambdas_run_from_their_bundle(inbox):
    parts = inbox.scheduled_inputs("sweeper")
    assert len(parts) == len(SCHEDULED_PARTS)
    for part in parts:
        inbox.invoke("sweeper", part)
    inbox.invoke("reconciler")
    control = inbox.scan(inbox.settings.control_table)
    assert "sweep" in control
    assert control["reconcile"]["state"] == "off"  # it has no API key


def test_a_second_deploy_with_a_renamed_handler_keeps_the_keys(inbox, redeployed, mailbox):
    assert redeployed.deployment.webhook_url == inbox.deployment.webhook_url
    assert redeployed.settings.keys_table == inbox.settings.keys_table

    for event_id, invoice_id in (("evt_after", "in_before"), ("evt_new", "in_new")):
        assert redeployed.post(invoice_paid(event_id, invoice_id, "cus_2")).status == 200
    events = {"evt_before", "evt_after", "evt_new"}
    assert redeployed.settled_rows("cus_2") == events | {*map(receipt_of, ("in_before", "in_new"))}
    assert redeployed.keys()["grant-credits#in_before"] == "evt_before"
    assert redeployed.balance("cus_2") == 500 + 70  # once by the old code, once by the new
    assert mailbox.read_text().splitlines() == [f"{receipt_of('in_new')} in_new"]


def test_the_audit_routes_serve_json_and_pages_from_their_bundle(redeployed):
    assert redeployed.audit(password="wrong").status == 401
    assert "evt_before" in [each["id"] for each in redeployed.audit().json()["events"]]
    [operation] = redeployed.audit("/evt_before").json()["operations"]
    assert (operation["key"], operation["outcome"]) == ("in_before", "committed")

    for path, status, shown in (
        ("", 200, "evt_before"),
        ("/evt_before", 200, "grant-credits"),
        ("/evt_unknown", 404, "No such event"),
    ):
        page = redeployed.audit(path, accept="text/html")
        assert (page.status, page.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert shown in page.data.decode()


def test_a_careless_rename_fails_the_deploy_and_the_old_code_goes_on(cloud, redeployed, mailbox):
    with pytest.raises(AssertionError, match='formerly="grant-credits"'):
        cloud.deploy(SECOND_APP, f"--context=mailbox={mailbox}", "--context=operation=top-up")
    [stack] = cloud.client("cloudformation").describe_stacks(StackName="StripeInbox")["Stacks"]
    assert stack["StackStatus"] == "UPDATE_ROLLBACK_COMPLETE"

    assert redeployed.post(invoice_paid("evt_later", "in_later", "cus_3")).status == 200
    assert redeployed.settled_rows("cus_3") == {"evt_later", receipt_of("in_later")}
    assert redeployed.keys()["grant-credits#in_later"] == "evt_later"
    assert redeployed.balance("cus_3") == 70
