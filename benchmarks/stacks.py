"""The two stacks, set up on the emulator behind one interface."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from typing import Any

from benchmarks.bundles import HANDLERS, SOURCE, Bundles
from benchmarks.emulator import Emulator, Stream
from benchmarks.events import Event
from benchmarks.instance import Function, Instance, Invocation
from stripe_inbox._app.loading import load_app
from stripe_inbox._clients.stripe import sign
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    SETTINGS_VARIABLE,
    Deployment,
    Settings,
    parameter_path,
)
from stripe_inbox._core.tables import CONTROL, INBOX, KEYS, Table
from stripe_inbox._dev.emulator import emulator_environment, emulator_session
from stripe_inbox._dev.resources import provision, table_definition
from stripe_inbox.testing._fake_stripe import FakeStripe

STEPS = ("ingest", "relay", "consumer")
LAMBDAS = (*STEPS, "sweeper", "reconciler", "audit")
STREAM_POLL_SECONDS = 0.25  # as Lambda polls

_SECRET = "whsec_benchmark"
_VISIBILITY_SECONDS = 180
_CREDITS = Table("credits", "customer")
_numbers = count()


@dataclass(frozen=True)
class Stack:
    emulator: Emulator
    functions: Mapping[str, Function]
    tables: Mapping[str, Table]  # by physical name
    inbox: str
    credits: str
    queue_url: str
    batch_size: int  # of the consumer
    settings: Settings | None = None

    def start(self, name: str, **changes: Any) -> Instance:
        return Instance(replace(self.functions[name], **changes))

    def through(self, endpoint: str) -> "Stack":
        """The same stack, with its Lambdas calling this address in place of the emulator's."""
        functions = {
            name: replace(each, environment={**each.environment, "AWS_ENDPOINT_URL": endpoint})
            for name, each in self.functions.items()
        }
        return replace(self, functions=functions)

    def connect(self, stripe: FakeStripe) -> None:
        """Store the API key, and what a deploy records for the reconciler."""
        settings, session = self.settings, emulator_session(self.emulator.url)
        assert settings
        assert settings.api_key_secret_id
        assert settings.stripe_api_base == stripe.url
        session.client("secretsmanager").put_secret_value(
            SecretId=settings.api_key_secret_id, SecretString=stripe.api_key
        )
        records = {
            DEPLOYMENT_PARAMETER: Deployment(settings=settings, webhook_url=stripe.url).to_dict(),
            MANIFEST_PARAMETER: load_app(settings.handlers, SOURCE).manifest().to_dict(),
        }
        for name, record in records.items():
            session.client("ssm").put_parameter(
                Name=parameter_path(settings.name, name), Value=json.dumps(record), Type="String"
            )

    def consume(self, consumer: Instance, wait: int = 0) -> tuple[list[str], Invocation] | None:
        """Take one batch from the queue to the consumer. Returns its event ids."""
        handed = self.hand_over(self.queue_url, consumer, self.batch_size, wait)
        return handed and ([json.loads(body)["id"] for body in handed[0]], handed[1])

    def hand_over(
        self, queue_url: str, instance: Instance, batch_size: int, wait: int = 0
    ) -> tuple[list[str], Invocation] | None:
        """One poll by Lambda's mapping. Returns the messages' bodies."""
        messages = self.emulator.call(
            "sqs",
            "ReceiveMessage",
            QueueUrl=queue_url,
            MaxNumberOfMessages=batch_size,
            WaitTimeSeconds=wait,
            AttributeNames=["All"],
        ).get("Messages")
        if not messages:
            return None
        fields = ("MessageId", "ReceiptHandle", "Body", "Attributes")
        records = [{name[0].lower() + name[1:]: each[name] for name in fields} for each in messages]
        invocation = instance({"Records": records})
        if invocation.result["batchItemFailures"]:
            raise RuntimeError(f"A message failed: {invocation.log}")
        entries = [
            {"Id": str(place), "ReceiptHandle": each["ReceiptHandle"]}
            for place, each in enumerate(messages)
        ]
        self.emulator.call("sqs", "DeleteMessageBatch", QueueUrl=queue_url, Entries=entries)
        return [each["Body"] for each in messages], invocation

    def put_copies(self, table: str, items: Iterable[Mapping[str, Any]]) -> None:
        puts = ({"PutRequest": {"Item": item}} for item in items)
        while batch := list(islice(puts, 25)):
            self.emulator.call("dynamodb", "BatchWriteItem", RequestItems={table: batch})

    def outcome(self) -> dict[str, int]:
        """What the tables say was done, since a 200 proves nothing."""
        rows, credits = self.emulator.scan(self.inbox), self.emulator.scan(self.credits)
        return {
            "processed": sum(row["state"]["S"] == "processed" for row in rows),
            "credits": sum(int(item["balance"]["N"]) for item in credits),
        }

    def require(self, **outcome: int) -> None:
        if (found := self.outcome()) != outcome:
            raise RuntimeError(f"The tables should hold {outcome}, and hold {found}.")


def acknowledge(ingest: Instance, event: Event) -> Invocation:
    headers = {"content-type": "application/json", "stripe-signature": sign(event.body, _SECRET)}
    invocation = ingest({"headers": headers, "body": event.body.decode(), "isBase64Encoded": False})
    if invocation.result["statusCode"] != 200:
        raise RuntimeError(f"Ingest answered {invocation.result}: {invocation.log}")
    return invocation


@dataclass(frozen=True)
class Pipeline:
    """One instance of each step."""

    stack: Stack
    stream: Stream
    instances: Mapping[str, Instance]

    def run(self, *events: Event) -> Iterator[tuple[str, Invocation]]:
        """These arrive together, and it goes on until their messages too are sent."""
        for event in events:
            yield "ingest", acknowledge(self.instances["ingest"], event)
        while (records := self.stream.read()) is not None:
            if records:
                yield "relay", self.instances["relay"]({"Records": records})
                while consumed := self.stack.consume(self.instances["consumer"]):
                    yield "consumer", consumed[1]


@contextmanager
def pipeline(stack: Stack) -> Iterator[Pipeline]:
    with ExitStack() as running:
        instances = {step: running.enter_context(stack.start(step)) for step in STEPS}
        yield Pipeline(stack, Stream(stack.emulator, stack.inbox), instances)


@dataclass(frozen=True)
class Stacks:
    """Each call makes a new, empty stack."""

    emulator: Emulator
    bundles: Bundles

    def both(self) -> dict[str, Stack]:
        return {"ours": self.ours(), "baseline": self.baseline()}

    def ours(self, handlers: str = HANDLERS, stripe: FakeStripe | None = None) -> Stack:
        since = (datetime.now(UTC) - timedelta(days=7)).isoformat()
        options: Any = {"stripe_api_base": stripe.url, "reconcile_since": since} if stripe else {}
        session = emulator_session(self.emulator.url)
        settings = provision(
            session,
            load_app(handlers, SOURCE),
            name=f"Billing-Inbox{next(_numbers)}",
            handlers=handlers,
            visibility_seconds=_VISIBILITY_SECONDS,
            **options,
        )
        session.client("secretsmanager").put_secret_value(
            SecretId=settings.signing_secret_id, SecretString=_SECRET
        )
        environment = self._environment(**{SETTINGS_VARIABLE: json.dumps(settings.to_dict())})
        functions = {
            name: Function(
                self.bundles.consumer if name == "consumer" else self.bundles.core,
                self.bundles.function(name)["Handler"],
                environment,
                self.bundles.function(name)["Timeout"],
            )
            for name in LAMBDAS
        }
        inbox, credits = settings.inbox_table, settings.tables["credits"]
        tables = {inbox: INBOX, credits: _CREDITS}
        tables |= {settings.keys_table: KEYS, settings.control_table: CONTROL}
        return Stack(
            self.emulator, functions, tables, inbox, credits, settings.queue_url, 1, settings
        )

    def baseline(self) -> Stack:
        name, session = f"baseline{next(_numbers)}", emulator_session(self.emulator.url)
        specs = Table("inbox", "id", streamed=True), Table("keys", "id"), _CREDITS
        tables = {f"{name}-{spec.name}": spec for spec in specs}
        for physical_name, spec in tables.items():
            definition = table_definition(spec)
            self.emulator.call("dynamodb", "CreateTable", TableName=physical_name, **definition)
        inbox, keys, credits = tables
        queue_url = session.client("sqs").create_queue(
            QueueName=f"{name}.fifo",
            Attributes={"FifoQueue": "true", "VisibilityTimeout": str(_VISIBILITY_SECONDS)},
        )["QueueUrl"]
        session.client("secretsmanager").create_secret(Name=name, SecretString=_SECRET)
        environment = self._environment(
            EVENTS_TABLE=inbox,
            KEYS_TABLE=keys,
            CREDITS_TABLE=credits,
            QUEUE_URL=queue_url,
            SIGNING_SECRET=name,
            AWS_LAMBDA_FUNCTION_NAME=name,
        )
        functions = {
            step: Function(self.bundles.baseline, f"{step}.handler", environment, 30)
            for step in (*STEPS, "floor")
        }
        return Stack(self.emulator, functions, tables, inbox, credits, queue_url, 10)

    def _environment(self, **variables: str) -> dict[str, str]:
        files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
        trust = {"AWS_CA_BUNDLE": self.emulator.certificates.trusted}
        return emulator_environment(self.emulator.secure_url) | files | trust | variables
