"""The one object that tables, operations and senders are registered on."""

import inspect
import re
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, TypeVar

from stripe_inbox._app.around import Hook
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Message, Operation
from stripe_inbox._app.trigger import Condition, KeyFunction, Trigger, object_id
from stripe_inbox._clients.stripe import known_event_types, known_thin_types
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR
from stripe_inbox._core.event_types import is_known, is_thin, thin_twin
from stripe_inbox._core.facts import PURCHASES
from stripe_inbox._core.manifest import Ignored, Manifest, OperationOutline, grants_family
from stripe_inbox._core.tables import Table
from stripe_inbox._keys import ReadSecret, Store
from stripe_inbox._keys.dynamodb import DynamoDB
from stripe_inbox._keys.postgres import SqlStore
from stripe_inbox.errors import ConfigurationError

Handler = TypeVar("Handler", bound=Callable[[Event, Operation], Any])
AnyHook = TypeVar("AnyHook", bound=Hook)
Sender = TypeVar("Sender", bound=Callable[[Message], Any])

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}")
_CREDIT_NOTE_TYPES = ("credit_note.created", "credit_note.updated", "credit_note.voided")
_LONGEST_REASON = 200  # it goes into the manifest, which holds 8 KB
_PATTERN = re.compile(r"[^\s,?]+")


@dataclass(frozen=True)
class OperationSpec:
    """An operation as it was registered: its outline, and the code that only the app has."""

    outline: OperationOutline
    conditions: tuple[Condition, ...]
    key: KeyFunction
    handler: Callable[[Event, Operation], Any]
    retry_for: timedelta
    store: Store

    @property
    def name(self) -> str:
        return self.outline.name


@dataclass(frozen=True)
class SenderSpec:
    """A sender as it was registered with `@app.sender`."""

    name: str
    send: Callable[[Message], Any]
    retry_for: timedelta


class App:
    """Your tables, operations and senders. Make one at the top level of a module.

    For credits, register your handler with `billing.grants`, which also follows refunds and
    disputes. For any other effect, use `operation`.

        app = App(owner=lambda event: billing.reference(event, "user_id"))

    Args:
        store: Where each key commits together with your writes: `DynamoDB()`, which is the default,
            `Postgres(...)`, `SQLAlchemy(...)` or `Django(...)`.
        owner: A function from an event to your own id for whoever paid, or to None if it names
            nobody. Handlers read the answer as `event.owner`. By default the owner is the Stripe
            customer.
    """

    def __init__(
        self, *, store: Store | None = None, owner: Callable[[Event], object] | None = None
    ) -> None:
        if owner is not None:
            require_function("owner=", owner, "event")
        self.owner = owner
        self.store = _store("App", store, DynamoDB())
        self.tables: dict[str, Table] = {}
        self.operations: dict[str, OperationSpec] = {}
        self.senders: dict[str, SenderSpec] = {}
        self.hooks: list[Hook] = []
        self.retired: set[str] = set()
        self._ignored: list[Ignored] = []
        self._assume_credit_notes: list[str] = []  # each `grants` without `credit_notes=`
        self._read_secret: ReadSecret | None = None

    def table(self, name: str, *, partition_key: str, sort_key: str | None = None) -> Table:
        """Declare a DynamoDB table for handlers to use. The stack creates it, or binds yours.

            credits = app.table("credits", partition_key="customer")

        Args:
            name: What the app calls the table. Its name on AWS is a different one.
            partition_key: The name of its partition key, which holds strings.
            sort_key: The name of its sort key, if it has one. That holds strings too.

        Returns:
            The table, to pass to `op.get`, `op.put`, `op.update` and `op.delete`.
        """
        _require_new_name("table", name, self.tables)
        keys = [partition_key] if sort_key is None else [partition_key, sort_key]
        if not all(isinstance(key, str) and key for key in keys) or partition_key == sort_key:
            raise ConfigurationError(
                f"The keys of table {name!r} must be different attribute names, such as "
                'partition_key="customer", sort_key="product".'
            )
        self.tables[name] = Table(name, partition_key, sort_key)
        return self.tables[name]

    def operation(
        self,
        name: str,
        *,
        on: str | Sequence[str] | Trigger,
        key: KeyFunction | None = None,
        when: Condition | None = None,
        retry_for: timedelta = DEFAULT_RETRY_FOR,
        store: Store | None = None,
        formerly: str | None = None,
        fulfils: bool | None = None,
    ) -> Callable[[Handler], Handler]:
        """Register a handler of `(event, op)`, whose writes commit once for each key.

        The handler can run more than once. Only its commit happens once, so make every change
        through `op`. What it returns is kept with the key, as JSON.

            @app.operation("record-sale", on=billing.invoice_paid())  # once for each invoice
            def record_sale(event: Event, op: Operation) -> None:
                op.put(sales, Item={"invoice": event.object["id"], "customer": event.customer})
                op.send("receipt", {"invoice": event.object["id"]})

        Args:
            name: What its keys are kept under. To change it later, see `formerly`.
            on: An event type, a pattern such as `"invoice.*"`, a list of those, or a trigger such
                as `billing.invoice_paid()`, which brings its own key and condition.
            key: A function from the event to what must happen only once, such as the invoice's id.
                It replaces a trigger's key, and is required without one. Never change its shape:
                the keys that are stored would no longer stop a repeat.
            when: A function of the event. If it is false, the handler does not run and the key
                stays unused. It adds to a trigger's condition.
            retry_for: How long a failing event is retried before it is `dead`. Three days by
                default.
            store: Where the keys and your writes commit. By default, the app's store.
            formerly: The operation's first name, if you have renamed it, so that it keeps its keys.
            fulfils: True says that this delivers what the customer paid for, so that `stripe-inbox
                verify` judges payments by it. False keeps it out of `verify`, as suits a receipt or
                a bonus.
        """
        self._require_unused(name, formerly)
        _require_duration(name, retry_for)
        keys_in = _store(repr(name), store, self.store)
        conditions: tuple[Condition, ...] = () if when is None else (when,)
        if isinstance(on, Trigger):
            key, conditions, types = key or on.key, (on.when, *conditions), on.types
        else:
            types = _event_types(name, on)
            _warn_of_unknown_types(name, types)
        facts = tuple(each.name for each in on.facts) if isinstance(on, Trigger) else ()
        if key is None:
            raise ConfigurationError(
                f"The operation {name!r} needs key=, which says what must happen only once, such "
                'as key=lambda event: event.object["id"].'
            )
        for function in (key, *conditions):
            require_function(f"key= and when= of {name!r}", function, "event")

        def register(handler: Handler) -> Handler:
            self._require_unused(name, formerly)
            require_function(f"The handler of {name!r}", handler, "event", "op")
            outline = OperationOutline(
                name=name,
                types=types,
                facts=facts,
                formerly=None if formerly == name else formerly,
                keyed_on_id=key is object_id,
                fulfils=bool(fulfils),
                is_unjudged=fulfils is not None and not fulfils,
                narrowed_to=on.narrowed_to if isinstance(on, Trigger) else (),
                in_postgres=isinstance(keys_in, SqlStore),
                database_secret=keys_in.secret if isinstance(keys_in, SqlStore) else None,
            )
            adopted = keys_in.adopt(f"The handler of {name!r}", handler)
            self.operations[name] = OperationSpec(
                outline, conditions, key, adopted, retry_for, keys_in
            )
            self._require_one_taker_of_credit_notes()
            return handler

        return register

    def ignore(self, trigger: Trigger, reason: str) -> None:
        """Say that purchases of this kind are not this app's business.

        `verify` then calls them `skipped`, with the reason. It covers only what no operation
        takes, so ignoring `payment_succeeded()` never hides an invoice that a card paid.

            app.ignore(billing.payment_succeeded(), "Donations bring no credits.")

        Args:
            trigger: `billing.invoice_paid()`, `billing.checkout_paid()` or
                `billing.payment_succeeded()`.
            reason: Why nothing is owed for them, in up to 200 characters.
        """
        facts = trigger.facts if isinstance(trigger, Trigger) else ()
        if len(facts) != 1 or facts[0] not in PURCHASES:
            raise ConfigurationError(
                "app.ignore takes billing.invoice_paid(), billing.checkout_paid() or "
                "billing.payment_succeeded(). Nothing else is checked without an operation for it."
            )
        if not isinstance(reason, str) or not 0 < len(reason.strip()) <= _LONGEST_REASON:
            raise ConfigurationError(
                f"app.ignore needs a reason of up to {_LONGEST_REASON} characters, such as "
                '"Donations bring no credits."'
            )
        self._ignored.append(Ignored(facts[0].name, trigger.narrowed_to, reason.strip()))

    def retire(self, name: str) -> None:
        """Say that an operation is gone on purpose, so that a new one may take its events.

        Without this, a new operation on the same events looks like a rename that has lost its keys,
        and is held so that it does not repeat the old one's work.

        Args:
            name: The operation that you have removed from the app.
        """
        _require_new_name("operation", name, ())
        if name in self._operation_names():
            raise ConfigurationError(f"{name!r} is still in use. Remove it before you retire it.")
        self.retired.add(name)

    def sender(
        self, name: str, *, retry_for: timedelta = DEFAULT_RETRY_FOR
    ) -> Callable[[Sender], Sender]:
        """Register the function that delivers each message of `op.send(name, ...)`.

        It runs after the handler's commit, at least once. If it raises, it is retried. So pass
        `message.key` to the receiver, which alone can drop a repeat.

            @app.sender("receipt")
            def send_receipt(message: Message) -> None:
                mailer.send_receipt(message.body["invoice"], idempotency_key=message.key)

        Args:
            name: What handlers call it in `op.send`.
            retry_for: How long a failing message is retried before it is `dead`. Three days by
                default. Keep it shorter than the time for which the receiver remembers a key.
        """
        _require_new_name("sender", name, self.senders)
        _require_duration(name, retry_for)

        def register(send: Sender) -> Sender:
            _require_new_name("sender", name, self.senders)
            require_function(f"The sender {name!r}", send, "message")
            self.senders[name] = SenderSpec(name, send, retry_for)
            return send

        return register

    def around(self, hook: AnyHook) -> AnyHook:
        """Register a hook around every run of your code, as for Sentry or tracing.

        It wraps `when=`, `key=`, the handler and the commit, and each call of a sender. It sees
        each failure, but can neither swallow one nor cause one.

            @app.around
            def trace(run: Run):
                return tracer.start_as_current_span(run.name)

        Args:
            hook: A function that takes a `Run` and returns a context manager. It may not be async.
        """
        inner = inspect.unwrap(hook) if callable(hook) else hook
        is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
        if is_async or inspect.isgeneratorfunction(hook):
            raise ConfigurationError(
                "@app.around takes a function that returns a context manager, and not an async "
                "one. For a generator, put @contextlib.contextmanager under @app.around."
            )
        require_function("@app.around", hook, "run")
        self.hooks.append(hook)
        return hook

    def secret(self, name: str, *, fresh: bool = False) -> str:
        """Read a value from Secrets Manager, cached for five minutes.

        Call it inside a handler or a sender. While the app is being imported there is no AWS to
        ask, so it raises `ConfigurationError`.

        Args:
            name: One of the names that the `StripeInbox` construct was given in `secrets=`.
            fresh: Whether to read past the cache, as after a password has been rotated.
        """
        if self._read_secret is None:
            raise ConfigurationError(
                f"app.secret({name!r}) was called while the app was being imported, when there is "
                "no AWS to ask. Call it inside a handler or a sender."
            )
        return self._read_secret(name, fresh=fresh)

    def bind_secrets(self, read: ReadSecret) -> None:
        """For the pipeline: say where `secret` reads from."""
        self._read_secret = read

    @contextmanager
    def adding_grants(
        self, name: str, replaces: Sequence[str], *, assumes_credit_notes: bool
    ) -> Iterator[None]:
        """For `billing.grants`: make the operations that it registers in this block one group.

        The operations that it `replaces` are retired.
        """
        assuming, self._assume_credit_notes = self._assume_credit_notes, []
        try:
            yield
        finally:
            self._assume_credit_notes = assuming
        for old in replaces:
            for each in grants_family(old):
                self.retire(each)
        for each in grants_family(name):
            spec = self.operations[each]
            outline = replace(spec.outline, group=name, replaces=tuple(replaces))
            self.operations[each] = replace(spec, outline=outline)
        if assumes_credit_notes:
            self._assume_credit_notes.append(name)
        self._require_one_taker_of_credit_notes()

    def _require_one_taker_of_credit_notes(self) -> None:
        """Refuse an app whose own operation and a `grants` could both act on a credit note.

        Both might take back the same credits, so the `grants` must give `credit_notes=`.
        """
        if not self._assume_credit_notes:
            return
        types = [twin for each in _CREDIT_NOTE_TYPES for twin in (each, thin_twin(each))]
        for own in (spec.outline for spec in self.operations.values()):
            if own.group is None and any(map(own.takes, types)):
                grants = self._assume_credit_notes[0]
                raise ConfigurationError(
                    f"The operation {own.name!r} takes credit notes, and so does the grants "
                    f"{grants!r}, so a customer could lose the same credits twice. If "
                    f"{own.name!r} moves no credits, give {grants!r} credit_notes=True. If it "
                    "does, give credit_notes=False, or remove it and list it in formerly=."
                )

    def stores(self) -> set[Store]:
        return {self.store, *(each.store for each in self.operations.values())}

    def manifest(self) -> Manifest:
        return Manifest.of(
            *(spec.outline for spec in self.operations.values()),
            senders=tuple(self.senders),
            retired=tuple(sorted(self.retired)),
            has_owners=self.owner is not None,
            ignored=tuple(self._ignored),
        )

    def _operation_names(self) -> set[str]:
        return {*self.operations, *(spec.outline.key_name for spec in self.operations.values())}

    def _require_unused(self, name: str, formerly: str | None) -> None:
        """Refuse a name that is taken or retired: two operations would then share their keys."""
        for each in (name,) if formerly is None else (name, formerly):
            _require_new_name("operation", each, self._operation_names())
            if each in self.retired:
                raise ConfigurationError(f"{each!r} is retired. Remove that app.retire, or this.")


def _store(owner: str, given: object, default: Store) -> Store:
    if given is None:
        return default
    if not isinstance(given, Store):
        # Only its type is named, since it may well be a DSN.
        raise ConfigurationError(
            f"store= of {owner} is a {type(given).__name__}. Give Postgres(secret=...), "
            "Postgres(dsn=...), SQLAlchemy(sessions) or DynamoDB()."
        )
    return given


def _require_new_name(kind: str, name: object, taken: Container[str]) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigurationError(
            f"{name!r} cannot name this {kind}. Give it up to 100 letters, digits and _ . : -, "
            f'as in app.{kind}("my-{kind}", ...).'
        )
    if name in taken:
        raise ConfigurationError(f"The {kind} {name!r} is registered twice. Rename the new one.")


def _require_duration(name: str, retry_for: object) -> None:
    longest = timedelta(days=3650)
    if not isinstance(retry_for, timedelta) or not timedelta(seconds=1) <= retry_for <= longest:
        raise ConfigurationError(
            f"retry_for of {name!r} is {retry_for!r}. Give a timedelta from a second to ten "
            "years, such as timedelta(hours=23)."
        )


def require_function(what: str, function: Any, *parameters: str) -> None:
    """Refuse a value that cannot be called with these parameters, or that is a generator."""
    # A generator returns without having run, so the key would be spent on nothing.
    deferred = (inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    try:
        inspect.signature(function).bind(*parameters)
        usable = not any(test(function) for test in deferred)
    except TypeError:
        usable = False
    except ValueError:  # a built-in without a signature
        usable = True
    if not usable:
        raise ConfigurationError(
            f"{what} must be a function of ({', '.join(parameters)}), and not a generator."
        )


def _event_types(name: str, on: object) -> tuple[str, ...]:
    types = tuple(on) if isinstance(on, list | tuple | set | frozenset) else (on,)
    if not types or not all(isinstance(each, str) and _PATTERN.fullmatch(each) for each in types):
        raise ConfigurationError(
            f'on= of {name!r} is {on!r}. Give an event type, a pattern such as "invoice.*", a '
            "list of those, or a trigger such as billing.invoice_paid()."
        )
    return tuple(map(str, types))


def _warn_of_unknown_types(name: str, types: Sequence[str]) -> None:
    """Warn of a type that may be misspelt. It is no error, because Stripe keeps adding types."""
    known = known_event_types() | (known_thin_types() if any(map(is_thin, types)) else set())
    for unknown in (each for each in types if not is_known(each, known)):
        nearest = get_close_matches(unknown.lower(), sorted(known), n=1)
        remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Check its spelling."
        message = f"stripe-inbox knows no event like {unknown!r}, so {name!r} may never run."
        warnings.warn(f"{message} {remedy}", stacklevel=3)
