"""The whole pipeline in a test: the real Lambda handlers, on moto, with a simulated clock."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from random import Random
from typing import Any, Self
from unittest.mock import patch

from botocore.exceptions import ClientError

from stripe_inbox._app.app import App, SenderSpec
from stripe_inbox._app.operation import Message
from stripe_inbox._app.user_code import call_outside
from stripe_inbox._client import Fulfilment
from stripe_inbox._clients.dynamodb import Item, from_wire, to_wire
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import sign
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.settings import Deployment
from stripe_inbox._core.tables import Table
from stripe_inbox._dev.resources import provision
from stripe_inbox._inbox.items import row_in_stream
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys import KeyStore
from stripe_inbox._keys.emptying import empty_for_a_test
from stripe_inbox._keys.first_deployed import note_deploy
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.correcting import job_for
from stripe_inbox._reconciler.payments.fulfil import fulfil
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._reconciler.payments.payment import Finding
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._runtime import Runtime
from stripe_inbox._verify.verify import verify, view_of
from stripe_inbox.errors import ConfigurationError, StripeInboxError
from stripe_inbox.lambdas.reconciler import reconciler_of
from stripe_inbox.testing._clock import START, SimulatedClock
from stripe_inbox.testing._fake_stripe import API_KEY, FakeStripe
from stripe_inbox.testing._sandbox import moto_session, sandbox
from stripe_inbox.testing._wiring import LAMBDA_TIMEOUT, Wiring, scan, without_stream

EventLike = Mapping[str, Any] | str | bytes

_SIGNING_SECRET = "whsec_harness"
_NUMBERS = count(1)
_DEPLOYED_FOR = timedelta(days=30)


class DeliveryRefusedError(StripeInboxError):
    """Ingest answered a test's event with something other than 200."""


@dataclass(frozen=True)
class _Working:
    """A clock in whose sleeps the pipeline gets its turn."""

    clock: SimulatedClock
    work: Callable[[], object]

    def now(self) -> datetime:
        return self.clock.now()

    def sleep(self, seconds: float) -> None:
        self.work()
        self.clock.sleep(seconds)


class Harness:
    """An inbox for one test: the real pipeline, on an emulated AWS, a fake Stripe and a fake clock.

        with Harness(app) as harness:
            row = harness.deliver(testing.event("invoice.paid", testing.invoice()))
            assert row.state == "processed"

    Args:
        app: Your app.
        secrets: What `app.secret(name)` returns, by name.
        api_key: The inbox's Stripe key. None is a deployment that cannot read Stripe.
        livemode: Whether the inbox takes live events instead of test ones.
        seed: The seed of the pipeline's random numbers, such as the jitter of retries.
        start: The time at which the clock starts.
        cut_over: When the inbox took over from an earlier system. By default, 30 days before
            `start`.

    Attributes:
        stripe: The `FakeStripe`. The events of its steps are delivered to this inbox.
        clock: The `SimulatedClock`. Move it with `advance`.
        logs: Each line that the pipeline has logged, as a dict.
    """

    def __init__(
        self,
        app: App,
        *,
        secrets: Mapping[str, str] | None = None,
        api_key: str | None = API_KEY,
        livemode: bool = False,
        seed: int = 0,
        start: datetime = START,
        cut_over: datetime | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise ConfigurationError(f"Harness takes your App itself, not {app!r}. Import it.")
        cut_over = cut_over or start - _DEPLOYED_FOR
        if start.tzinfo is None or cut_over.tzinfo is None:
            raise ConfigurationError(
                "start= and cut_over= need a time zone. Add tzinfo=datetime.UTC."
            )
        self.app = app
        self.clock = SimulatedClock(start)
        self.stripe = FakeStripe(self.clock)
        self.stripe._connect(self.deliver, wait_until=self._work_until, livemode=livemode)
        self.logs: list[dict[str, Any]] = []
        self.exceptions: list[Exception] = []
        """Each failure so far, as it was raised. `raise` one to see its traceback."""
        self._attempted: list[tuple[str, Message]] = []
        self._sent: list[tuple[str, Message]] = []
        self._start = start
        self._closed = False

        name, session = f"harness-{next(_NUMBERS)}", moto_session()
        session.events.register("before-parameter-build.dynamodb.CreateTable", without_stream)
        with sandbox(self.stripe.url):
            settings = provision(
                session,
                app,
                name=name,
                handlers="harness:app",
                visibility_seconds=LAMBDA_TIMEOUT.seconds,
                secrets=secrets,
                livemode=livemode,
                reconcile_since=cut_over.isoformat(),
                stripe_api_base=self.stripe.url,
            )
            telemetry = Telemetry(name, lambda line: self.logs.append(json.loads(line)))
            self.runtime = Runtime(settings, session, self.clock, Random(seed), telemetry)
            self._secrets = session.client("secretsmanager")
            self._store_secret(settings.signing_secret_id, _SIGNING_SECRET)
            if api_key and settings.api_key_secret_id:
                self._store_secret(settings.api_key_secret_id, api_key)
            self._wiring = Wiring(self.runtime, app, session.client("sqs"))
        app.bind_secrets(self._read_secret)  # before any event: an engine may ask for its login

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the fake Stripe, close the app's Postgres connections, and free the tables."""
        if self._closed:
            return
        self._closed = True
        self.stripe.close()
        for operation in self.app.operations.values():
            operation.store.close()
        settings = self.runtime.settings
        own = [settings.inbox_table, settings.keys_table, settings.control_table]
        for table in [*own, *settings.tables.values()]:
            with suppress(ClientError):  # the end of the user's `mock_aws` has wiped it
                self.runtime.dynamo.client.delete_table(TableName=table)

    def deliver(self, event: EventLike) -> Row:
        """Sign and post the event, run all that follows without a wait, and return its row.

        Args:
            event: A dict, or its JSON text.
        """
        body = body_of(event)
        with self._running():
            # The SDK checks a signature's age against the wall clock.
            answer = self._wiring.post(body.decode(), sign(body, _SIGNING_SECRET))
            if answer["statusCode"] != 200:
                reason = json.loads(answer["body"])["message"]
                raise DeliveryRefusedError(f"Ingest answered {answer['statusCode']}. {reason}")
            self._wiring.run_to_quiet()
        return self.row(Envelope.parse(body).id)

    def deploy(self, app: App) -> None:
        """Run other code on the same inbox from now on, in a cold consumer.

        Rows, keys, tables and secrets stay, and the app's new tables are created. An operation that
        the change would let repeat its work is held, as after a real deploy.
        """
        if not isinstance(app, App):
            raise ConfigurationError(f"deploy takes your App itself, not {app!r}. Import it.")
        settings = self.runtime.settings
        with self._running():
            note_deploy(self.runtime.control, app.manifest(), self.app.manifest())
            provisioned = provision(
                self.runtime.session,
                app,
                name=settings.name,
                handlers=settings.handlers,
                visibility_seconds=LAMBDA_TIMEOUT.seconds,
            )
            for store in self.app.stores() - app.stores():
                store.close()
            settings = replace(settings, tables={**settings.tables, **provisioned.tables})
            self.runtime = replace(self.runtime, settings=settings)
            self.app = self._wiring.app = app
            self._wiring.restart_consumer(self.runtime)
        app.bind_secrets(self._read_secret)

    def advance(self, seconds: float | timedelta) -> None:
        """Let time pass, with every sweep, retry, deadline and renewal that falls within it."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise ConfigurationError(f"advance takes seconds from 0 up, not {seconds!r}.")
        self.stripe._pass_time(self.clock.now() + timedelta(seconds=seconds))

    def _work_until(self, end: datetime) -> None:
        with self._running():
            while True:
                sweep = self._next_sweep(self._wiring.run_to_quiet())
                soonest = min(filter(None, (sweep, self._wiring.next_retry())), default=None)
                if soonest is None or soonest > end:
                    break
                self.clock.move_to(soonest)
                if soonest == sweep:
                    self._wiring.sweep()
        self.clock.move_to(end)

    def verify(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        operation: str | None = None,
        all: bool = False,
    ) -> dict[str, Any]:
        """Return what `stripe-inbox verify --json` prints, for the objects in `self.stripe`.

        Args:
            since: Only payments from this time on.
            until: Only payments before this time.
            operation: Check only this operation.
            all: Whether to list every payment, and not only those that need a person.
        """
        findings: list[Finding] = []
        with self._running():
            books = self._books()
            report = verify(books, findings.append, since=since, until=until, operation=operation)
            shown = [view_of(books, each) for each in findings if all or each.needs_a_person]
        return report.view(books.app) | {"payments": shown}

    def backfill(
        self,
        operation: str,
        *ids: str,
        since: datetime | None = None,
        until: datetime | None = None,
        before_cut_over: bool = False,
        adopt: bool = False,
        regrant: bool = False,
        dry_run: bool = False,
    ) -> list[dict[str, Any]]:
        """Run `stripe-inbox backfill` and all that follows without a wait. Returns its totals.

        Args:
            operation: The name of the operation or `grants` to run.
            *ids: Only these objects of Stripe's.
            since: Only what was paid from this time on.
            until: Only what was paid before this time.
            before_cut_over: Whether to include what an earlier system may have handled.
            adopt: Write ledgers for what an earlier system granted, without granting it again.
            regrant: Value payments again by today's rules, and apply the difference.
            dry_run: Only count what would be done.
        """
        totals, span = Totals(), Span(since or EPOCH, until)
        with self._running():
            books = self._books()
            pages = replace(books.pages, clock=_Working(self.clock, self._wiring.run_to_quiet))
            job = job_for(
                replace(books, pages=pages),
                operation,
                ids,
                span,
                before_cut_over=before_cut_over,
                adopt=adopt,
                regrant=regrant,
            )
            job.run(totals, dry_run=dry_run)
            self._wiring.run_to_quiet()
        return totals.view()

    def reconcile(self) -> dict[str, Any]:
        """Run `stripe-inbox reconcile` and all that follows without a wait. Returns its JSON."""
        with self._running():
            deployment = Deployment(
                settings=self.runtime.settings, webhook_url="", forwarder="the harness"
            )
            reconciler = reconciler_of(self.runtime, deployment, self.app.manifest())
            run = reconciler.reconcile(scheduled=False)
            self._wiring.run_to_quiet()
        return run.view()

    def fulfil(self, id: str, timeout: float = 5) -> Fulfilment:
        """Do what `Client.fulfil` does, so that a page under test can take the harness as client.

        Args:
            id: The id of the purchase, such as a Checkout session's.
            timeout: How many simulated seconds to wait for its effect.
        """
        with self._running():
            books = self.runtime.books(self.app.manifest())
            pages = replace(books.pages, clock=_Working(self.clock, self._wiring.run_to_quiet))
            answer = fulfil(replace(books, pages=pages), id, timedelta(seconds=timeout))
            self._wiring.run_to_quiet()
        return Fulfilment._of(answer)

    def row(self, event: EventLike | Row) -> Row:
        """The inbox row as it is now, by event, by earlier row, or by event id or message key."""
        if isinstance(event, Row):
            event = event.id
        is_id = isinstance(event, str) and not event.lstrip().startswith("{")
        row_id = str(event) if is_id else Envelope.parse(body_of(event)).id
        self._require_open()
        if row := self.runtime.reader.get(row_id):
            return row
        raise ConfigurationError(f"The inbox has no row {row_id!r}. Deliver the event first.")

    def rows(self) -> list[Row]:
        """Every event and outbox message, oldest first, without bodies."""
        self._require_open()
        images = scan(self.runtime, self.runtime.settings.inbox_table)
        return sorted(map(row_in_stream, images), key=lambda row: row.received_at)

    def item(
        self, table: Table | str, key: Mapping[str, str] | None = None, /, **parts: str
    ) -> Item | None:
        """Return one item of an app's table, or None.

            assert harness.item(credits, customer="cus_1")["balance"] == 500

        Args:
            table: The table, or its name in the app.
            key: The item's key, as a dict.
            **parts: The item's key, as keywords.
        """
        spec, physical_name = self._table(table)
        key = {**(key or {}), **parts}
        if set(key) != set(spec.key_names) or not _has_key(spec, key):
            raise _bad_key(spec, key)
        return self.runtime.dynamo.get(physical_name, key)

    def items(self, table: Table | str) -> list[Item]:
        """Every item of an app's table, in key order."""
        spec, physical_name = self._table(table)
        found = map(from_wire, scan(self.runtime, physical_name))
        return sorted(found, key=lambda item: [item[name] for name in spec.key_names])

    def put(self, table: Table | str, item: Mapping[str, Any]) -> None:
        """Write an item, as the rest of your system would."""
        spec, physical_name = self._table(table)
        if not _has_key(spec, item):
            raise _bad_key(spec, item)
        self.runtime.dynamo.put({"TableName": physical_name, "Item": to_wire(item)})

    def sent(self, name: str | None = None) -> list[Message]:
        """The messages that a sender, or any, was called with and did not raise on."""
        return self._to_sender(name, self._sent)

    def attempted(self, name: str | None = None) -> list[Message]:
        """Like `sent`, with the calls that raised too."""
        return self._to_sender(name, self._attempted)

    def set_secret(self, name: str, value: str) -> None:
        """Set what `app.secret(name)` returns, from the next handler on."""
        if not isinstance(value, str) or not value:
            raise ConfigurationError(f"The secret {name!r} must be a string that is not empty.")
        settings = self.runtime.settings
        secret_id = f"{settings.name}/app/{name}"
        with self._running():
            self._store_secret(secret_id, value)
            settings = replace(settings, secrets={**settings.secrets, name: secret_id})
            self.runtime = replace(self.runtime, settings=settings)
            self._wiring.restart_consumer(self.runtime)  # its cache runs on the wall clock

    def _read_secret(self, name: str, *, fresh: bool = False) -> str:
        return self.runtime.secrets.get(self.runtime.settings.secrets.get(name, name))

    def _empty_keys(self) -> Self:
        with self._running():
            for store in self.app.stores():
                empty_for_a_test(store, self._read_secret, self.clock)
            app = self.app.manifest()
            for name in app.postgres.keys() & self.runtime.memory.read().keys():
                self.runtime.memory.release(name, app)  # these keys were deleted on purpose
        return self

    def _books(self) -> Books:
        def keys_of(name: str) -> KeyStore:
            self.app.bind_secrets(self._read_secret)  # no event may have done that yet
            return self.app.operations[name].store.open(self.runtime.inbox, self.app.secret)

        return replace(self.runtime.books(self.app.manifest()), keys_of=keys_of)

    def _store_secret(self, secret_id: str, value: str) -> None:
        try:
            self._secrets.put_secret_value(SecretId=secret_id, SecretString=value)
        except self._secrets.exceptions.ResourceNotFoundException:
            self._secrets.create_secret(Name=secret_id, SecretString=value)

    def _next_sweep(self, open_rows: list[Row]) -> datetime | None:
        """The first scheduled sweep that has something to do. Those before it are skipped."""
        due = min((row.due for row in open_rows if row.due), default=None)
        if due is None or self.runtime.control.pauses().active:
            return None
        every = self.runtime.settings.timing.sweep_every
        first_due = math.ceil((due - self._start) / every)
        first_to_come = (self.clock.now() - self._start) // every + 1
        return self._start + max(first_due, first_to_come) * every

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._require_open()
        with sandbox(self.stripe.url):
            senders = self.app.senders
            watched = {
                name: replace(spec, send=self._watched(spec)) for name, spec in senders.items()
            }
            hooks = [*self.app.hooks, self._keeping_exceptions]
            with patch.dict(senders, watched), patch.object(self.app, "hooks", hooks):
                yield

    @contextmanager
    def _keeping_exceptions(self, run: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.exceptions.append(error)
            raise

    def _watched(self, sender: SenderSpec) -> Callable[[Message], None]:
        def send(message: Message) -> None:
            entry = (sender.name, deepcopy(message))
            self._attempted.append(entry)
            call_outside(sender.send, message)
            self._sent.append(entry)

        return send

    def _to_sender(self, name: str | None, calls: list[tuple[str, Message]]) -> list[Message]:
        known = {*self.app.senders, *(sender for sender, _ in self._attempted)}
        if name is not None and name not in known:
            raise ConfigurationError(f"The app has no sender {name!r}. It has {sorted(known)}.")
        return [message for sender, message in calls if name in (None, sender)]

    def _table(self, table: Table | str) -> tuple[Table, str]:
        self._require_open()
        name, tables = getattr(table, "name", str(table)), self.runtime.settings.tables
        if name not in (had := sorted(tables.keys() & self.app.tables.keys())):
            raise ConfigurationError(
                f"The app had no table {name!r} when it was given to the harness. It had {had}."
            )
        return self.app.tables[name], tables[name]

    def _require_open(self) -> None:
        if self._closed:
            raise ConfigurationError("This harness is closed. Use it inside its `with` block.")


def body_of(event: EventLike) -> bytes:
    if isinstance(event, str | bytes):
        return event.encode() if isinstance(event, str) else event
    try:
        return json.dumps(dict(event), indent=2).encode()
    except (TypeError, ValueError) as error:
        raise ConfigurationError(
            f"Give one event, as a dict of JSON values or as its JSON text ({error})."
        ) from None


def _has_key(table: Table, item: Mapping[str, Any]) -> bool:
    return all(isinstance(item.get(name), str) and item[name] for name in table.key_names)


def _bad_key(table: Table, given: Mapping[str, Any]) -> ConfigurationError:
    return ConfigurationError(
        f"The key of {table.name!r} is {' and '.join(table.key_names)}, as strings that are not "
        f"empty. Got {dict(given)!r}."
    )
