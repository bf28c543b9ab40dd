"""Operation keys in Postgres: the claim is an uncommitted row in the handler's own transaction.

Two databases cannot commit as one, so messages commit with their key, and wait there for the
pipeline to copy them.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.tables import require_known_format
from stripe_inbox._inbox.row import Kind, Lease, Row
from stripe_inbox._keys import CLOSED_RESULT, KEY_FORMAT, POSTGRES, Commit, Imported, StoredState
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.postgres.driver import (
    WAIT_BRIEFLY,
    Driver,
    Rows,
    Transaction,
    begin,
    database_at,
    sqlstate,
)
from stripe_inbox._keys.postgres.schema import STATE_TABLE, SUBSCRIPTIONS_TABLE, TABLE
from stripe_inbox._keys.postgres.subscriptions import PRODUCTS, STATE_PREFIX, SqlSubscriptions
from stripe_inbox._keys.staging import StagedItem
from stripe_inbox.errors import (
    ConfigurationError,
    KeyBusyError,
    PostgresUnavailableError,
    StagingError,
)

_Result = TypeVar("_Result")

# No read can see an uncommitted row, so a claim also takes a lock that a look-up can wait for.
_CLAIM = (
    "INSERT INTO {keys} (format, unfinished, id) SELECT %s, '', %s "
    "FROM pg_advisory_xact_lock_shared(hashtextextended(%s, 0)) ON CONFLICT (id) DO NOTHING "
    "RETURNING 1"
)
_AWAIT_CLAIM = "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))"
# Times and JSON are read as text, which every driver reads alike, whatever its settings.
_READ = (
    "SELECT id, format, event_id, to_json(committed_at AT TIME ZONE 'UTC') #>> '{{}}', result, "
    "outbox::text FROM {keys} WHERE id = ANY(%s)"
)
_OF_OPERATION = "FROM {keys} WHERE id > %s || '#' AND id < %s || '$'"  # "$" follows "#"
_ANY_KEY = f"SELECT 1 {_OF_OPERATION} LIMIT 1"
# Finds any one committed key of an operation. ORDER BY keeps the planner on the index, and
# `unfinished` leaves out the claim's own row. A closed key does not count, or closing one held
# event would end the hold on all the others.
_FIRST_COMMITTED = (
    f"SELECT 1 {_OF_OPERATION} AND unfinished IS NULL "
    "AND (event_id IS NOT NULL OR result IS NULL) ORDER BY id LIMIT 1"
)
_UNSENT = f"SELECT id {_OF_OPERATION} AND outbox IS NOT NULL AND event_id = %s"
_COMPLETE = (
    "UPDATE {keys} SET event_id = %s, committed_at = %s::text::timestamptz, result = %s, "
    "outbox = %s::text::json, unfinished = NULL WHERE id = %s AND unfinished IS NOT NULL "
    "RETURNING 1"
)
_CLEAR = "UPDATE {keys} SET outbox = NULL WHERE id = %s"
# This waits to see whether a handler that holds one of the keys commits.
_IMPORT = (
    "INSERT INTO {keys} (id, format, result) SELECT unnest(%s::text[]), %s, %s::text "
    "ON CONFLICT (id) DO NOTHING RETURNING id"
)
# The user need not have the right to delete, so the row moves to an id that no key can have.
_REOPEN = (
    "UPDATE {keys} SET id = '#reopened#' || txid_current() || '#' || id "
    "WHERE id = ANY(%s) AND event_id IS NULL AND result = %s"
)
_COMMITTED = "SELECT id FROM {keys} WHERE id = ANY(%s) AND event_id IS NOT NULL"
# An upsert, since only a row that exists can be locked.
_LOCK_STATE = (
    "INSERT INTO {state} AS s (id, format) VALUES (%s, %s) "
    "ON CONFLICT (id) DO UPDATE SET format = s.format RETURNING format, state"
)
_STATES = "SELECT id, format, state FROM {state} WHERE state IS NOT NULL"
_STATES_NAMED = f"{_STATES} AND id = ANY(%s)"
_STATES_HOLDING = (
    f"{_STATES} AND strpos(id, %s) = 1 AND strpos(id || ' ' || state, %s) > 0 "
    "AND id > %s ORDER BY id LIMIT %s"
)
_WRITE_STATE = "UPDATE {state} SET state = %s, format = %s WHERE id = %s"

_WAIT_AS_USUAL = "SET LOCAL lock_timeout TO DEFAULT"  # the handler may wait
_PAGE = 1000
_LONGEST_COMMAND = timedelta(minutes=1)
_DROPPED = "The connection to Postgres dropped, and nothing was committed. It will be retried."
_ABORTED, _NO_PRIVILEGE, _NO_TABLE, _CANCELLED = "25P02", "42501", "42P01", "57014"
_LOCKED = ("55P03", "40001", "40P01")  # a lock's timeout, a serialization failure, a deadlock
_REMEDIES: dict[str | None, str] = {
    _NO_PRIVILEGE: f"Grant the user SELECT and INSERT on {TABLE}, and to undo a close, UPDATE.",
    _CANCELLED: "A running handler may hold a key. Pause the inbox.",
}


class PostgresKeys:
    """The `KeyStore` on our tables in the user's Postgres."""

    import_batch_size = 5000

    def __init__(self, driver: Driver, clock: Clock, close: Callable[[], None]) -> None:
        self.driver = driver
        self.clock = clock
        self._close = close

    def place(self) -> str:
        with self._for_a_command() as transaction:
            [(database,)] = transaction.run("SELECT current_database()::text")
            table = transaction.tables["keys"]
        host = self.driver.parameters().get("host") or "the default host"
        return f"{table} in the Postgres database {database} at {host}"

    def identity(self) -> str:
        return f"{POSTGRES}:{database_at(self.driver.parameters())}"

    def has_keys_of(self, operation: str, until: datetime) -> bool:
        with self._begun(until) as transaction:
            return bool(transaction.run(_ANY_KEY, operation, operation))

    def was_emptied(self, since: datetime) -> bool:
        return False  # Each claim checks for itself, with `finds_no_keys_of`.

    def unsent(self, operation: str, event_id: str, until: datetime) -> list[OperationKey]:
        with self._begun(until) as transaction:
            found = transaction.run(_UNSENT, operation, operation, event_id)
            return [OperationKey(*key_id.split("#", 1)) for (key_id,) in found]

    def claim(self, key: OperationKey, lease: Lease) -> "PostgresClaim":
        return PostgresClaim(self, key, lease.until)

    def look_up(self, key: OperationKey, until: datetime) -> Commit | None:
        with self._begun(until) as transaction, _busy_if_locked():
            transaction.run(_AWAIT_CLAIM, key.id)
            return _read(transaction, [key.id], self.clock.now()).get(key.id)

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        with self._for_a_command() as transaction:
            return _read(transaction, key_ids, self.clock.now())

    def clear_outbox(self, key: OperationKey, until: datetime) -> None:
        with self._begun(until) as transaction, _busy_if_locked():
            transaction.run(_CLEAR, key.id)
            transaction.finish()

    def import_keys(self, key_ids: Sequence[str], *, closed: bool = False) -> list[Imported]:
        with self._for_a_command() as transaction:
            transaction.run("SET LOCAL lock_timeout = 0")
            result = CLOSED_RESULT if closed else None
            inserted = transaction.run(_IMPORT, [*key_ids], KEY_FORMAT, result)
            found = {key_id: Imported.NEW for (key_id,) in inserted}
            committed = transaction.run(_COMMITTED, [*key_ids])
            found |= {key_id: Imported.COMMITTED for (key_id,) in committed}
            transaction.finish()
        return [found.get(key_id, Imported.BEFORE) for key_id in key_ids]

    def reopen_keys(self, key_ids: Sequence[str]) -> None:
        with self._for_a_command() as transaction:
            transaction.run(_REOPEN, [*key_ids], CLOSED_RESULT)
            transaction.finish()

    def states(self, names: Sequence[str], format: int) -> dict[str, str]:
        return self._states(format, _STATES_NAMED, [*names])

    def search_states(self, prefix: str, text: str, format: int) -> Iterator[tuple[str, str]]:
        after = ""
        while page := self._states(format, _STATES_HOLDING, prefix, text, after, _PAGE):
            yield from page.items()
            *_, after = page

    def search_subscriptions(self, text: str) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for state_id, state in self.search_states(STATE_PREFIX, text, KEY_FORMAT):
            customer, _, name = state_id.removeprefix(STATE_PREFIX).partition("#")
            found.setdefault(customer, {})[name] = state
        return found

    def subscription_states(self, customers: Mapping[str, str]) -> dict[str, str]:
        ids = {f"{STATE_PREFIX}{customer}#{each}": each for each, customer in customers.items()}
        return {ids[name]: state for name, state in self.states([*ids], KEY_FORMAT).items()}

    def subscribed_products(self, customer: str) -> list[str]:
        with self._for_a_command() as transaction, _needing(SUBSCRIPTIONS_TABLE, transaction):
            return [product for (product,) in transaction.run(PRODUCTS, customer)]

    def change_state(self, change: Callable[[StoredState], _Result]) -> _Result:
        with self._for_a_command() as transaction:
            result = change(PostgresState(transaction))
            transaction.finish()
        return result

    def close(self) -> None:
        self._close()

    def _states(self, format: int, query: str, *values: Any) -> dict[str, str]:
        with self._for_a_command() as transaction, _needing(STATE_TABLE, transaction):
            found = transaction.run(query, *values)
        for _, version, _ in found:
            require_known_format(version, format)
        return {name: state for name, _, state in found}

    @contextmanager
    def _begun(self, until: datetime) -> Iterator[Transaction]:
        transaction = begin(self.driver, self.clock, until, for_handler=False)
        try:
            yield transaction
        finally:
            transaction.close()

    @contextmanager
    def _for_a_command(self) -> Iterator[Transaction]:
        try:
            with self._begun(self.clock.now() + _LONGEST_COMMAND) as transaction:
                yield transaction
        except self.driver.errors as error:
            remedy = _REMEDIES.get(sqlstate(error), "Check that it is up and accepts writes.")
            raise PostgresUnavailableError(
                f"Postgres failed with {type(error).__name__}. {remedy}"
            ) from None


class PostgresState:
    """Reads and writes of state in one transaction. A read locks what it reads."""

    def __init__(self, transaction: Transaction | None) -> None:
        self._transaction = transaction

    def read_state(self, name: str, format: int = KEY_FORMAT) -> str | None:
        transaction = self._held()
        transaction.run(WAIT_BRIEFLY)
        with _needing(STATE_TABLE, transaction), _busy_if_locked():
            [(version, state)] = transaction.run(_LOCK_STATE, name, KEY_FORMAT)
        transaction.run(_WAIT_AS_USUAL)
        require_known_format(version, format)
        return None if state is None else str(state)

    def write_state(self, name: str, state: str, format: int = KEY_FORMAT) -> None:
        self._held().run(_WRITE_STATE, state, format, name)

    def subscriptions(self, customer: str) -> SqlSubscriptions:
        def run(statement: str, *values: Any) -> Rows:
            with _needing(SUBSCRIPTIONS_TABLE, self._held()):
                return self._held().run(statement, *values)

        return SqlSubscriptions(self, run, customer)

    def _held(self) -> Transaction:
        if self._transaction is None:
            raise StagingError("op.sql was used after its handler returned. Use it inside.")
        return self._transaction


class PostgresClaim(PostgresState):
    """The `Claim` on a key in Postgres: a row that is inserted, and commits with the handler."""

    callbacks: Sequence[Callable[[], object]] = ()

    def __init__(self, store: PostgresKeys, key: OperationKey, until: datetime) -> None:
        self._store = store
        self._key = key
        self._until = until
        super().__init__(None)

    def acquire(self) -> Commit | None:
        store, key = self._store, self._key
        transaction = begin(store.driver, store.clock, self._until, for_handler=True)
        self._transaction = transaction
        with _busy_if_locked():
            if transaction.run(_CLAIM, KEY_FORMAT, key.id, key.id):
                transaction.run(_WAIT_AS_USUAL)
                transaction.enter_handler()
                return None
        if earlier := self.commits([key.id]).get(key.id):
            return earlier
        raise KeyBusyError("The key's row was deleted just now.")

    def finds_no_keys_of(self, operation: str) -> bool:
        return not self._held().run(_FIRST_COMMITTED, operation, operation)

    def connection(self) -> Any:
        return self._held().connection()

    def session(self) -> Any:
        return self._held().session()

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        return _read(self._held(), key_ids, self._store.clock.now())

    def peek_state(self, name: str) -> str | None:
        with _needing(STATE_TABLE, self._held()):
            found = self._held().run(_STATES_NAMED, [name])
        for _, version, state in found:
            require_known_format(version, KEY_FORMAT)
            return str(state)
        return None

    def commit(self, commit: Commit, writes: Sequence[StagedItem], row_update: Request) -> None:
        transaction = self._held()
        if writes:
            raise StagingError(
                f"{self._key.operation!r} keeps its keys in Postgres, so its use of the DynamoDB "
                f"table {writes[0].table.name!r} cannot commit with them. Use "
                f"{transaction.handle}, or move that part to an operation with store=DynamoDB()."
            )
        outbox = json.dumps([*map(_packed, commit.outbox)]) if commit.outbox else None
        values = (commit.event_id, commit.at.isoformat(), commit.result, outbox, self._key.id)
        with _unless_aborted(transaction):
            transaction.leave_handler()
            if transaction.is_broken:
                raise PostgresUnavailableError(_DROPPED)
            transaction.keep_to_lease()
            is_still_ours = transaction.run(_COMPLETE, *values)
        if not is_still_ours:
            raise StagingError(
                f"The handler ended the transaction of {transaction.handle}, so nothing was "
                "committed. It commits with the key when the handler returns."
            )
        try:
            transaction.finish()
        except self._store.driver.errors:
            if not transaction.is_broken:
                raise  # a refusal, such as a deferred constraint of the user's own
            # The reply to COMMIT was lost, so only the key's row can say what happened.
            found = self._store.look_up(self._key, self._until)
            if found is None or found.event_id != commit.event_id:
                raise PostgresUnavailableError(_DROPPED) from None
        self.callbacks = transaction.callbacks

    def release(self, *, interrupted: bool) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction:
            transaction.close()


@contextmanager
def _busy_if_locked() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if sqlstate(error) in _LOCKED:
            raise KeyBusyError("Another worker holds this key.") from None
        raise


@contextmanager
def _needing(table: str, transaction: Transaction) -> Iterator[None]:
    """Explain an error that says the table is missing or forbidden, as after an upgrade."""
    try:
        yield
    except Exception as error:
        if sqlstate(error) == _NO_TABLE:
            raise ConfigurationError(
                f"The table {table} is missing. {transaction.how_to_migrate}, which leaves your "
                "keys as they are."
            ) from None
        if sqlstate(error) == _NO_PRIVILEGE:
            raise ConfigurationError(
                f"Postgres refused access to {table}. Grant the user SELECT, INSERT and UPDATE "
                "on it."
            ) from None
        raise


@contextmanager
def _unless_aborted(transaction: Transaction) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if sqlstate(error) == _ABORTED:
            raise StagingError(
                "The handler caught an SQL error, which had aborted the transaction, so nothing "
                f"was committed. Put a statement that may fail inside `{transaction.savepoint}`."
            ) from None
        raise


def _read(transaction: Transaction, key_ids: Sequence[str], now: datetime) -> dict[str, Commit]:
    commits = {}
    for key_id, version, event_id, at, result, outbox in transaction.run(_READ, [*key_ids]):
        require_known_format(version, KEY_FORMAT)
        messages = [_unpacked(message, now) for message in json.loads(outbox or "[]")]
        when = datetime.fromisoformat(at).replace(tzinfo=UTC) if at else now
        commits[key_id] = Commit(event_id, when, result, messages)
    return commits


def _packed(message: Row) -> dict[str, Any]:
    return {
        "id": message.id,
        "sender": message.type,
        "body": b64encode(message.body or b"").decode(),
        "customer": message.customer,
        "event_id": message.object_id,
        "retry_for": message.retry_for and message.retry_for.total_seconds(),
    }


def _unpacked(message: dict[str, Any], now: datetime) -> Row:
    return Row(
        id=message["id"],
        kind=Kind.MESSAGE,
        type=message["sender"],
        received_at=now,  # its deadline runs from when it can first be sent
        body=b64decode(message["body"]),
        customer=message["customer"],
        object_id=message["event_id"],
        deliveries=0,
        retry_for=message["retry_for"] and timedelta(seconds=message["retry_for"]),
    )
