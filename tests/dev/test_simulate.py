"""`dev --fake-stripe` and `simulate`, as a user runs them."""

import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from stripe_inbox.cli import app
from stripe_inbox.cli._send import deliver
from tests.dev.dev_process import COMMAND, dev_process, eventually


@pytest.mark.slow
def test_from_an_empty_folder_to_a_subscription_an_upgrade_and_a_refund(tmp_path):
    subprocess.run([*COMMAND, "init"], cwd=tmp_path, check=True, capture_output=True)
    arguments = ("--fake-stripe", "--app", "handlers:app")
    with dev_process(tmp_path, *arguments, STRIPE_API_KEY="sk_live_not_used") as dev:

        def run(line, status=0):
            environment = os.environ | dev.about["env"]
            command = [*COMMAND, *line.split(), "--json"]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
            assert done.returncode == status, done.stdout + done.stderr
            return json.loads(done.stdout)

        first = run("simulate subscribe basic")["object"]["latest_invoice"]
        with (tmp_path / "handlers.py").open("a") as handlers:
            handlers.write("\n# saved\n")
        eventually(lambda: '"reloaded"' in dev.log.read_text())
        upgrade = run("simulate change-plan pro --quantity 3")["object"]["latest_invoice"]
        dev.settle()
        assert dev.balances() == {"cus_1": 1500}
        refund = run("simulate refund")["object"]["id"]
        dev.settle()
        assert dev.balances() == {"cus_1": 500}
        shown = {(each["type"], each["object_id"]) for each in dev.events(state="processed")}
        paid = {("invoice.paid", first), ("invoice.paid", upgrade)}
        assert paid | {("refund.created", refund)} <= shown

        unsigned = deliver(
            dev.about["webhook_url"].replace("webhook", "simulate"), b"{}", "whsec_x"
        )
        assert unsigned.status == 400

        lost = run("simulate renew --lose-webhooks")["object"]["id"]
        assert lost in [each["id"] for each in run("verify", status=1)["payments"]]
        run("reconcile")
        dev.settle()
        assert dev.balances() == {"cus_1": 2000}
        assert run("preview --app handlers:app --against inbox")["ok"]


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("simulate buy", "paste here the `export` line"),
        ("simulate buy --metadata user_id", "NAME=VALUE"),
        ("simulate advance", "--days 15"),
        ("simulate change-plan sub_1", "--subscription sub_1"),
        ("dev --fake-stripe --aws-endpoint http://127.0.0.1:38999", "Leave out one"),
    ],
)
def test_a_mistake_is_answered_with_its_remedy(line, remedy, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr("stripe_inbox.cli._simulate.find_target", pytest.fail)
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, remedy in result.stderr) == (1, True)
