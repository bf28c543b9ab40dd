"""Takes every command down its paths, and notes its AWS calls."""

import json
import os
import threading
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import boto3
from botocore.awsrequest import AWSResponse
from typer.testing import CliRunner

from stripe_inbox import App, Postgres, Reject, billing, cli
from stripe_inbox._core.settings import Deployment
from stripe_inbox._dev.gateway import Gateway
from tests.support.payments import Payments
from tests.support.shop import event
from tests.support.stepper import SECRET, Stepper
from tests.support.subscriptions import change, of_user

app = App(owner=lambda event: "ann")
billing.track_subscriptions(app)
credits = app.table("credits", partition_key="customer")


@billing.grants(app, "credits", worth=lambda event: 500)
def move(change, op):
    op.put(credits, Item={"customer": change.owner})


@app.operation("refuse", on="charge.failed", key=lambda event: event.object["id"])
def refuse(event, op):
    raise Reject("no")


@app.operation("note", on="charge.updated", key=lambda event: event.object["id"])
def note(event, op):
    pass


@app.operation("in-sql", on="payout.paid", key=lambda event: event.id, store=Postgres(secret="db"))
def in_sql(event, op):
    pass


class CommandRecording:
    """`template` is the stack of `app`. `names` has the emulator's name for what it records."""

    def __init__(self, template, stripe, folder):
        self.template, self.stripe, self.folder = template, stripe, folder
        self.calls, self.commands, self.names = [], set(), {}
        self.stepper = Stepper(
            boto3.Session(),
            app,
            secrets={"db": "{}", "mailer": "key"},  # no address, so that nothing is connected to
            stripe_api_base=stripe.url,
        )
        with Gateway(0) as gateway:
            gateway.routes = {"POST /webhook": self._ingest}
            threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
            try:
                self._deploy(f"{gateway.url}/webhook")
                self._set_up()
                self._look()
                self._repair()
                self._reconcile()
                self._erase_an_owner()
                self._import()
            finally:
                gateway.shutdown()

    def _ingest(self, request):
        reply = self.stepper.ingest(request, self.stepper.context())
        self.stepper.drain()
        return reply

    def _deploy(self, url):
        session = boto3.Session()
        [(path, deployed)] = (
            each for each in self.template.parameters().items() if "settings" in each[1]
        )
        key = session.client("kms").create_key()["KeyMetadata"]["Arn"]
        topic = session.client("sns").create_topic(Name="pager", Attributes={"KmsMasterKeyId": key})
        deployment = replace(
            Deployment.from_dict(deployed),
            settings=self.stepper.settings,
            webhook_url=url,
            alarm_topic_arn=topic["TopicArn"],
            dead_letter_queue_url=self.stepper.sqs.create_queue(QueueName="dead")["QueueUrl"],
        )
        self.emulated, self.deployed = deployment.to_dict(), deployed
        self.names[key] = "<PagerKey>"
        for name, value in (self.template.parameters() | {path: self.emulated}).items():
            session.client("ssm").put_parameter(Name=name, Value=json.dumps(value), Type="String")

    def run(self, line, stdin=None, exit_code=0):
        def note_call(params, model, **_):
            self.calls.append((model.service_model.service_name, model.name, dict(params)))

        session = boto3.Session()
        session.events.register("provide-client-params", note_call)
        limit = {"AccountLimit": {"UnreservedConcurrentExecutions": 1000}}  # moto has none
        answer = (AWSResponse("", 200, {}, None), limit)
        session.events.register("before-call.lambda.GetAccountSettings", lambda **_: answer)
        with (
            patch("stripe_inbox.cli._target.new_session", lambda: session),
            patch("stripe_inbox.cli._target.SystemClock", lambda: self.stepper.clock),
        ):
            result = CliRunner().invoke(cli.app, line.split(), stdin, catch_exceptions=False)
        assert result.exit_code == exit_code, (line, result.output)
        self.commands.add(line)
        return result.output

    def _set_up(self):
        self.run("secret --api-key", self.stripe.api_key)
        self.run("setup --yes")
        self.run("secret", SECRET)
        self.run("secret --list")
        self.run("secret --remove default.previous --yes")
        self.run("send invoice.payment_failed")
        assert "could not be checked" not in self.run("doctor", exit_code=1)  # nobody subscribes

    def _look(self):
        self.stepper.deliver(
            *(event(f"evt_dead{n}", "charge.failed", id=f"ch_{n}") for n in (1, 2)),
            *(event(f"evt_twin{n}", "charge.updated", id="ch_3") for n in (1, 2)),
        )
        self.run("status", exit_code=1)
        for filter in ("", "--state dead", "--type charge.failed", "--object ch_1", "--owner ann"):
            self.run(f"events list {filter}")
        self.run("events show evt_dead1 --payload")
        self.run("explain cus_1")
        self.run("explain ch_3")

    def _repair(self):
        self.run("pause --yes")
        self.run("replay evt_dead1 --yes")
        self.run("resume --yes")
        self.stepper.drain()
        self.run("close evt_dead1 evt_dead2 --reason unwanted --yes")
        self.run("erase evt_dead1 --yes")
        self.run("release --operation note --yes")

    def _reconcile(self):
        clock = self.stepper.clock
        payments = Payments(self.stripe, start=clock.now() + timedelta(minutes=1))
        lost, unwanted = payments.invoice(), payments.invoice()
        payments.subscribe(session=False)  # `verify` compares it with the tracker's state
        listed = {"created": payments.now, "pending_webhooks": 0}
        self.stripe.add(event("evt_missed", "charge.updated", id="ch_4") | listed)
        clock.sleep(7200)
        self.run("reconcile")
        self.run("verify", exit_code=1)
        self.run(f"backfill --operation credits {lost.id} --yes")
        key = {"STRIPE_API_KEY": self.stripe.api_key, "STRIPE_API_BASE": self.stripe.url}
        with patch.dict(os.environ, key):
            preview = f"preview --app {__name__}:app --against inbox --until 2100-01-01"
            assert unwanted.id in self.run(preview, exit_code=1)
        self.run(f"close {unwanted.id} --reason unwanted --yes")

    def _erase_an_owner(self):
        payments = Payments(self.stripe, start=self.stepper.clock.now())
        purchase = payments.checkout()
        self.stepper.deliver(*purchase.events, *payments.refund(purchase).events)
        self.stepper.deliver(change("deleted", payments.now, of_user("ann", status="canceled")))
        assert "Removed the owner" in self.run("erase ann --yes")

    def _import(self):
        """A command may be the first to meet a stack with no memory of its operations."""
        memory = {"id": {"S": "operations"}}
        self.stepper.dynamodb.delete_item(TableName=self.stepper.settings.control_table, Key=memory)
        (file := self.folder / "keys.csv").write_text("ch_9\n")
        self.run("status", exit_code=1)
        self.run(f"keys import {file} --operation note --yes")
        assert "Postgres" in self.run(f"keys import {file} --operation in-sql --yes", exit_code=1)
