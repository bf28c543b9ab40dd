"""`dev` with a user's own app, in a shell that is set up for real AWS."""

import http.client
import json
import os
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from stripe_inbox._clients.stripe import sign
from stripe_inbox.cli._samples import sample
from tests.dev.dev_process import COMMAND, dev_process, eventually

pytestmark = pytest.mark.slow

HANDLERS = """
import os
import boto3
from stripe_inbox import App, Reject

print("a print at import")
os.write(1, b"a write below Python\\n")
s3 = boto3.client("s3")
app = App()
app.table("credits", partition_key="customer")

@app.operation("look", on="invoice.paid", key=lambda event: event.id)
def look(event, op):
    print("a print in a handler")
    return {
        "secret": app.secret("mail-token"),
        "endpoint": s3.meta.endpoint_url,
        "key": boto3.Session().get_credentials().access_key,
    }

@app.operation("refuse", on="refund.created", key=lambda event: event.id)
def refuse(event, op):
    raise Reject("no account for " + event.object["email"])
"""


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "handlers.py").write_text(HANDLERS)
    with dev_process(
        folder,
        *("--app", "handlers:app"),
        AWS_PROFILE="production",
        AWS_ACCESS_KEY_ID="the-users-own",
        AWS_ENDPOINT_URL_S3="http://127.0.0.1:1",
        STRIPE_WEBHOOK_SECRET=" whsec_from_listen\n",
        STRIPE_API_KEY="sk_test_for_dev",
        STRIPE_API_BASE="http://127.0.0.1:2",
        STRIPE_INBOX_SECRET_MAIL_TOKEN="seeded",
    ) as running:
        yield running


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_the_first_line_describes_the_instance(dev):
    assert dev.about.keys() == {
        *("webhook_url", "signing_secret", "audit_url", "audit_user", "audit_password"),
        *("tables", "env"),
    }
    assert dev.about["signing_secret"] == "whsec_from_listen"
    assert dev.about["audit_url"].endswith("/events")
    assert dev.balances() == {}


def test_handlers_get_the_emulator_and_their_secrets_and_commands_find_it(dev):
    event = sample("invoice.paid")
    assert dev.post(event).is_stored
    dev.settle()

    shown = subprocess.run(
        [*COMMAND, "events", "show", event["id"], "--json"],
        env=os.environ | dev.about["env"],
        capture_output=True,
        check=True,
    )
    [operation] = json.loads(shown.stdout)["operations"]
    assert operation["result"] == {"secret": "seeded", "endpoint": dev.endpoint, "key": "test"}
    for text in ("a print at import", "a write below Python", "a print in a handler"):
        assert text in dev.log.read_text()


def test_the_stripe_api_settings_are_recorded(dev):
    name = "/stripe-inbox/stripe-inbox-dev/Inbox/deployment"
    recorded = dev.session.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]
    settings = json.loads(recorded)["settings"]
    secrets = dev.session.client("secretsmanager")
    stored = secrets.get_secret_value(SecretId=settings["api_key_secret_id"])
    assert stored["SecretString"] == "sk_test_for_dev"
    assert settings["stripe_api_base"] == "http://127.0.0.1:2"
    assert "sk_test_for_dev" not in recorded


def test_personal_data_reaches_neither_the_log_nor_the_audit_endpoint(dev):
    event = sample("refund.created")
    event["data"]["object"]["email"] = "ada@example.com"
    dev.post(event)
    eventually(lambda: '"dead"' in dev.log.read_text())

    shown = dev.audit(f"/{event['id']}")
    assert (shown.json()["state"], shown.json()["error"]["class"]) == ("dead", "Reject")
    assert "ada@" not in shown.text + dev.log.read_text()


def test_the_gateway_hands_over_the_signed_bytes(dev):
    body = json.dumps(sample("invoice.payment_failed") | {"n": "Zoë"}, ensure_ascii=False).encode()
    headers = {"Stripe-Signature": sign(body, "whsec_from_listen")}
    connection = http.client.HTTPConnection(urlsplit(dev.about["webhook_url"]).netloc)

    def ask(method, path, content=None):
        connection.request(method, path, content, headers)
        response = connection.getresponse()
        return response.status, json.load(response)

    chunks = iter([body[:9], body[9:]])
    assert ask("POST", "/webhook", chunks) == (200, {"received": True, "duplicate": False})
    assert ask("POST", "/webhook", body) == (200, {"received": True, "duplicate": True})
    assert ask("POST", "/webhook", b"\xff" + body)[0] == 400
    assert ask("GET", "/webhook")[0] == 404
    assert ask("GET", "/events")[0] == 401
    connection.close()


@pytest.mark.parametrize(("stop", "status"), [("terminate", 0), ("kill", -9)])
def test_no_process_is_left_behind(tmp_path, stop, status):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    with dev_process(tmp_path, TMPDIR=str(scratch)) as dev:
        assert is_listening(dev.endpoint)
        getattr(dev.process, stop)()
        assert dev.process.wait() == status
        eventually(lambda: not is_listening(dev.endpoint), 30)
    assert list(scratch.iterdir()) == []
    assert "Traceback" not in dev.log.read_text()
