import json
from importlib.metadata import version

import pytest
from botocore import exceptions as aws
from typer.testing import CliRunner

from stripe_inbox import Reject
from stripe_inbox.cli import _demo as demo
from stripe_inbox.cli import app
from stripe_inbox.cli._errors import describe
from tests.support.shop import balances, event
from tests.support.stepper import SECRET


def failure(result):
    """The one line that a failed command printed."""
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.ministack
def test_an_inbox_is_found_by_stack_region_and_name(cli, deploy, stack, monkeypatch):
    deploy("Test").post(event("evt_test"))
    assert "evt_test" in cli("events", "list").stdout
    assert "no event evt_nope" in failure(cli("events", "show", "evt_nope"))
    assert f"--stack {stack}" in failure(cli("events", "list", "--stack", stack[:-1]))

    deploy("Live", livemode=True)
    assert "--inbox Live or --inbox Test" in failure(cli("events", "list"))
    assert cli("events", "list", "--inbox", "Live", "--json").stdout == (
        '{"events": [], "next": null}\n'
    )

    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert "in eu-west-1" in failure(cli("events", "list"))


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (aws.ClientError({"Error": {"Code": "ExpiredTokenException"}}, "Query"), "expired"),
        (aws.ClientError({"Error": {"Code": "AccessDeniedException"}}, "Query"), "denied Query"),
        (aws.UnauthorizedSSOTokenError(), "aws sso login"),
        (aws.NoCredentialsError(), "AWS_PROFILE"),
        (aws.NoRegionError(), "AWS_REGION"),
        (aws.EndpointConnectionError(endpoint_url="http://127.0.0.1:1"), "emulator is running"),
    ],
)
def test_aws_errors_name_their_remedy(error, remedy):
    assert remedy in describe(error)


def test_show_gives_private_text_as_text_and_the_payload_as_it_came(cli, deploy):
    stepper = deploy()
    stepper.shop.during = [Reject("[/bold]\x1b[2J\u202e\nState processed")]
    body = json.dumps(event(customer="cus_[red]:smile:"), indent=3).encode() + b"\r\n"
    stepper.deliver(body)

    shown = cli("events", "show", "evt_1").stdout
    assert r"[/bold]\x1b[2J\u202e\nState processed" in shown
    assert "cus_[red]:smile:" in cli("events", "list", "--state", "dead").stdout
    assert cli("events", "show", "evt_1", "--payload").stdout_bytes == body
    view = json.loads(cli("events", "show", "evt_1", "--json", "--payload").stdout)
    assert (view["payload"], view["error"]["message"][:7]) == (json.loads(body), "[/bold]")
    assert "payload" not in json.loads(cli("events", "show", "evt_1", "--json").stdout)


def test_send_posts_samples_and_files(cli, deploy, tmp_path):
    stepper = deploy()
    (file := tmp_path / "event.json").write_text(json.dumps(event()), encoding="utf-16")
    (broken := tmp_path / "broken.json").write_text('{"id": ')

    assert "line 1, column 8" in failure(cli("send", file, broken))
    assert "neither a file nor a sample" in failure(cli("send", "invoice.payed"))
    assert "not sent" in cli("send", file, "--dry-run").stdout
    assert stepper.rows() == {}

    sent = json.loads(cli("send", "invoice.paid", file, "--times", 2, "--json").stdout)["events"]
    assert [each["outcome"] for each in sent] == ["stored", "duplicate"] * 2
    assert "stored" in cli("send", "-", "--fresh-ids", stdin=file.read_bytes()).stdout
    stepper.drain()
    assert balances(stepper) == {"cus_sample": 500, "cus_1": 500}

    refused = cli("send", "-", stdin=json.dumps(event("evt_live") | {"livemode": True}))
    assert (refused.exit_code, "wrong_mode" in refused.stdout) == (1, True)


def test_send_posts_nothing_to_a_live_inbox_without_consent(cli, deploy):
    stepper, body = deploy(livemode=True), json.dumps(event() | {"livemode": True})
    assert "--yes" in failure(cli("send", "-", stdin=body))
    assert stepper.rows() == {}
    assert cli("send", "-", "--yes", stdin=body).exit_code == 0
    assert stepper.rows() == {"evt_1": "received"}


def stored(stepper, secret_id):
    return stepper.secretsmanager.get_secret_value(SecretId=secret_id)["SecretString"]


def test_a_rotation_rejects_nothing_until_the_old_secret_is_removed(cli, deploy):
    stepper = deploy()
    for _ in range(2):  # a second run must not push the old secret out
        result = cli("secret", stdin='"whsec_new"\r\n'.encode("utf-16"))
        assert "--remove default.previous" in result.stdout
        assert "whsec_" not in result.output
    cli("secret", "--name", "connect", stdin="whsec_connect")
    for name, secret in {"default.previous": SECRET, "default": "whsec_new"}.items():
        assert stepper.post(event(f"evt_{name}"), secret)[0] == 200
        assert stepper.row(f"evt_{name}").secret == name

    assert "--yes" in failure(cli("secret", "--remove", "default.previous"))
    assert cli("secret", "--remove", "connect", "--dry-run").exit_code == 0
    assert cli("secret", "--remove", "default.previous", "--yes").exit_code == 0
    assert json.loads(stored(stepper, stepper.settings.signing_secret_id)) == {
        "default": "whsec_new",
        "connect": "whsec_connect",
    }


def test_secret_stores_only_what_can_work(cli, deploy):
    stepper = deploy()
    for arguments in (["whsec_typed"], ["--name", "whsec_typed"], ["--api-key", "sk_test_typed"]):
        line = failure(cli("secret", *arguments))
        assert "never an argument" in line
        assert "typed" not in line
    assert "is an API key" in failure(cli("secret", stdin="sk_test_1"))
    assert "is empty" in failure(cli("secret", stdin=""))
    assert "not a signing secret" in failure(cli("secret", stdin="whsec_a\nwhsec_b"))
    assert "is a live key" in failure(cli("secret", "--api-key", stdin="rk_live_1"))
    assert cli("secret", "--dry-run", stdin="whsec_new").exit_code == 0
    assert stored(stepper, stepper.settings.signing_secret_id) == SECRET

    cli("secret", "--api-key", stdin="rk_test_1\n")
    assert stored(stepper, stepper.settings.api_key_secret_id) == "rk_test_1"


def test_dev_refuses_what_is_not_local_or_not_test_mode(cli, monkeypatch):
    # Should a guard fail, this ends the test before anything starts or connects.
    monkeypatch.setattr("stripe_inbox.cli._dev._stdout_reserved", pytest.fail)
    assert "not on this machine" in failure(cli("dev", "--aws-endpoint", "https://aws.invalid"))
    assert "is an API key" in failure(cli("dev", "--secret", "sk_test_1"))
    monkeypatch.setenv("STRIPE_API_KEY", "sk_live_1")
    assert "is a live key" in failure(cli("dev"))


@pytest.mark.slow
def test_the_demo_checks_real_balances(cli, monkeypatch):
    wrong = demo.Scenario("Miscounted", [demo.sample("invoice.paid", "cus_x")], invoices_paid=2)
    scenarios = demo.scenarios  # made late, or they would be paid before the cut-over
    monkeypatch.setattr(demo, "scenarios", lambda: [*scenarios(), wrong])

    result = cli("demo", "--json")

    *real, miscounted = json.loads(result.stdout)["scenarios"]
    assert [(each["balance"], each["ok"]) for each in real] == [
        (balance, True) for balance in (500, 500, 500, 1000, 0, 500, 0, 500)
    ]
    assert [each["receipts"] for each in real] == [1, 1, 1, 2, 0, 1, 0, 1]
    assert (real[-3]["attempts"], real[-2]["subscription"]) == (2, "canceled")
    verified = json.loads(result.stdout)["verify"]
    assert (len(verified["missing"]), verified["missing_after_backfill"]) == (1, [])
    corrected = json.loads(result.stdout)["regrant"]
    assert (corrected["granted"], len(corrected["wrong"]), corrected["balance"]) == (50, 1, 500)
    assert corrected["wrong_after_regrant"] == []
    assert (result.exit_code, miscounted["balance"], miscounted["ok"]) == (1, 500, False)


def test_the_version_is_printed():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"stripe-inbox {version('stripe-inbox')}\n")
