"""Operation keys in DynamoDB: claimed with a lease, committed in one transaction."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import NoReturn, TypeVar

from botocore.exceptions import ClientError

from stripe_inbox._clients.dynamodb import (
    Dynamo,
    Item,
    Refused,
    Request,
    expressions,
    invalid_actions,
    to_wire,
)
from stripe_inbox._core.clock import from_millis, to_millis
from stripe_inbox._core.tables import KEYS, Table, require_known_format
from stripe_inbox._inbox.row import Lease
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import (
    CLOSED_RESULT,
    DYNAMODB,
    KEY_FORMAT,
    NO_SESSION,
    Commit,
    Imported,
    ReadSecret,
    Store,
    StoredState,
)
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.staging import StagedItem, Staging, require_one_transaction
from stripe_inbox._keys.subscription_tables import (
    OWNERS,
    ROWS,
    STATES,
    DynamoSubscriptions,
    products_of,
    search_states,
    states_of,
)
from stripe_inbox.errors import (
    ConditionFailedError,
    KeyBusyError,
    LeaseLostError,
    StagingError,
    StaleReadError,
)

_Result = TypeVar("_Result")

# A committed key has no lease, so neither of these can ever be true of it.
_IS_OURS = "#token = :token AND attribute_exists(#lease_until)"
_IS_UNUSED = "attribute_not_exists(#id) OR #lease_until <= :now"

_KEY, _ROW, _FIRST_WRITE = 0, 1, 2  # places in the transaction


_STATE = "#state#"  # no operation's name starts with "#"
_SAMPLED_PAGES = 4  # of 1 MB
_SMALL_PAGE, _SMALL_PAGES = 50, 40  # items in each, and how many are read at most
_WRITERS = 32  # the size of the client's connection pool


@dataclass(frozen=True)
class DynamoDB(Store):
    """Keeps keys in DynamoDB, so that they commit with `op.put`, `op.update` and `op.delete`.

    It is the default store, and takes no arguments. In an app whose store is Postgres, give
    `store=DynamoDB()` to an operation that writes to a table from `app.table`.
    """

    commits_with_row = True

    def open(self, inbox: Inbox, read_secret: ReadSecret) -> "DynamoKeys":
        return DynamoKeys(inbox)

    def subscription_tables(self, *, by_owner: bool) -> Sequence[Table]:
        return (ROWS, STATES, OWNERS) if by_owner else (ROWS, STATES)


class DynamoKeys:
    """The `KeyStore` on the inbox's own table of keys."""

    import_batch_size = 500

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._dynamo = inbox.dynamo
        self._table = inbox.settings.keys_table

    def place(self) -> str:
        return f"the DynamoDB table {self._table}"

    def identity(self) -> str:
        return DYNAMODB

    def has_keys_of(self, operation: str, until: datetime) -> bool:
        # Only a scan could tell, so `keys import` records in the memory where its keys went.
        return False

    def was_emptied(self, since: datetime) -> bool:
        """Scan for a key that committed by `since`. In a sound table the first page has one."""
        request = expressions({}, ProjectionExpression="#id, #committed_at")
        pages = self._dynamo.client.get_paginator("scan").paginate(
            TableName=self._table,
            ConsistentRead=True,
            PaginationConfig={"PageSize": _SMALL_PAGE},
            **request,
        )
        for page in islice(pages, _SMALL_PAGES):
            times = (item["committed_at"]["N"] for item in page["Items"] if "committed_at" in item)
            if any(int(each) <= to_millis(since) for each in times):
                return False
            if "LastEvaluatedKey" not in page:
                return True
        return False

    def unsent(self, operation: str, event_id: str, until: datetime) -> list[OperationKey]:
        return []

    def claim(self, key: OperationKey, lease: Lease) -> "DynamoClaim":
        return DynamoClaim(self._inbox, key, lease)

    def look_up(self, key: OperationKey, until: datetime) -> Commit | None:
        if (item := self._dynamo.get(self._table, {"id": key.id})) is None:
            return None
        if item.get("lease_until", 0) > to_millis(self._dynamo.clock.now()):
            raise KeyBusyError("Another worker holds this key.")
        return _commit_in(item)

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        items = self._dynamo.get_many(self._table, key_ids)
        return {key_id: commit for key_id, item in items.items() if (commit := _commit_in(item))}

    def clear_outbox(self, key: OperationKey, until: datetime) -> None:
        """No message waits here: each is a row of the inbox from the moment of its commit."""

    def import_keys(self, key_ids: Sequence[str], *, closed: bool = False) -> list[Imported]:
        with ThreadPoolExecutor(_WRITERS) as writers:  # BatchWriteItem takes no condition
            return list(writers.map(partial(self._import, closed=closed), key_ids))

    def reopen_keys(self, key_ids: Sequence[str]) -> None:
        is_closed = "#result = :closed AND attribute_not_exists(#event_id)"
        condition = expressions({"closed": CLOSED_RESULT}, ConditionExpression=is_closed)
        # An expired claim counts as an unused key, and writing one needs no right to delete.
        for key_id in key_ids:
            item = to_wire({"id": key_id, "v": KEY_FORMAT, "lease_until": 0})
            with suppress(Refused):
                self._dynamo.put({"TableName": self._table, "Item": item} | condition)

    def states(self, names: Sequence[str], format: int) -> dict[str, str]:
        items = self._dynamo.get_many(self._table, [_STATE + name for name in names])
        return _by_name(items.values(), format)

    def search_states(self, prefix: str, text: str, format: int) -> Iterator[tuple[str, str]]:
        wanted = expressions(
            {"prefix": _STATE + prefix, "text": text},
            FilterExpression=(
                "begins_with(#id, :prefix) AND (contains(#id, :text) OR contains(#state, :text))"
            ),
        )
        for item in self._dynamo.scan(self._table, wanted):
            yield from _by_name([item], format).items()

    def search_subscriptions(self, text: str) -> dict[str, dict[str, str]]:
        return search_states(self._dynamo, self._inbox.settings.tables[STATES.name], text)

    def subscription_states(self, customers: Mapping[str, str]) -> dict[str, str]:
        return states_of(self._dynamo, self._inbox.settings.tables[STATES.name], customers)

    def subscribed_products(self, customer: str) -> list[str]:
        return products_of(self._dynamo, self._inbox.settings.tables[ROWS.name], customer)

    def change_state(self, change: Callable[[StoredState], _Result]) -> _Result:
        state = DynamoState(self._inbox)
        result = change(state)
        if any(each.write for each in state.staged):
            try:
                self._dynamo.transact([each.action() for each in state.staged])
            except Refused:
                raise StaleReadError("A worker changed the same state. Let it finish.") from None
        return result

    def close(self) -> None:
        """Do nothing: the DynamoDB client belongs to the inbox."""

    def _import(self, key_id: str, *, closed: bool) -> Imported:
        now = to_millis(self._dynamo.clock.now())
        item = to_wire({"id": key_id, "v": KEY_FORMAT, "committed_at": now})
        item |= to_wire({"result": CLOSED_RESULT}) if closed else {}
        # A lapsed claim is an unused key. Replacing it also fences off its worker.
        unused = expressions({"now": now}, ConditionExpression=_IS_UNUSED)
        try:
            self._dynamo.put({"TableName": self._table, "Item": item} | unused)
        except Refused as refused:
            if commit := _commit_in(refused.item):
                return Imported.COMMITTED if commit.event_id else Imported.BEFORE
            return Imported.HELD
        return Imported.NEW


class DynamoState:
    """Reads and writes of state, staged for one transaction."""

    def __init__(self, inbox: Inbox) -> None:
        tables = {**inbox.settings.tables, KEYS.name: inbox.settings.keys_table}
        self._state = Staging(inbox.dynamo, tables)

    @property
    def staged(self) -> list[StagedItem]:
        return self._state.items

    def read_state(self, name: str, format: int = KEY_FORMAT) -> str | None:
        if (item := self._state.read(KEYS, {"id": _STATE + name})) is None:
            return None
        return _state_in(item, format)

    def write_state(self, name: str, state: str, format: int = KEY_FORMAT) -> None:
        item = {"id": _STATE + name, "v": format, "state": state}
        self._state.write("Put", KEYS, {"Item": item})

    def subscriptions(self, customer: str) -> DynamoSubscriptions:
        return DynamoSubscriptions(self._state, customer)


class DynamoClaim(DynamoState):
    """The `Claim` on a key in DynamoDB: an item that holds our token until the lease ends."""

    callbacks: Sequence[Callable[[], object]] = ()

    def __init__(self, inbox: Inbox, key: OperationKey, lease: Lease) -> None:
        super().__init__(inbox)
        self._inbox = inbox
        self._dynamo = inbox.dynamo
        self._lease = lease
        self._token = inbox.new_token()
        self._address = {"TableName": inbox.settings.keys_table, "Key": {"id": {"S": key.id}}}
        self._may_hold = False

    def acquire(self) -> Commit | None:
        request = self._address | expressions(
            {
                "format": KEY_FORMAT,
                "token": self._token,
                "event": self._lease.row.id,
                "until": to_millis(self._lease.until),
                "now": to_millis(self._dynamo.clock.now()),
            },
            UpdateExpression=(
                "SET #v = :format, #token = :token, #event_id = :event, #lease_until = :until"
            ),
            ConditionExpression=f"{_IS_UNUSED} OR ({_IS_OURS})",
        )
        self._may_hold = True  # a call that fails may have landed
        try:
            self._dynamo.update(request)
        except Refused as refused:
            self._may_hold = False
            if earlier := _commit_in(refused.item):
                return earlier
            raise KeyBusyError("Another worker holds this key.") from None
        return None

    def finds_no_keys_of(self, operation: str) -> bool:
        return False

    def session(self) -> NoReturn:
        raise StagingError(NO_SESSION)

    def connection(self) -> NoReturn:
        raise StagingError(
            "op.sql needs a Postgres store. Pass store=Postgres(...) to App or to this operation."
        )

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        return DynamoKeys(self._inbox).commits(key_ids)

    def peek_state(self, name: str) -> str | None:
        return DynamoKeys(self._inbox).states([name], KEY_FORMAT).get(name)

    def commit(self, commit: Commit, writes: Sequence[StagedItem], row_update: Request) -> None:
        writes = [*writes, *self.staged]
        actions = [
            {"Update": self._completion(commit)},
            {"Update": row_update},
            *(staged.action() for staged in writes),
            *({"Put": self._inbox.insertion(message, self._token)} for message in commit.outbox),
        ]
        require_one_transaction(actions, states=len(self.staged))
        try:
            self._dynamo.transact(actions)
        except Refused as refused:
            key = refused.items.get(_KEY, {})
            # If the key has committed under our token, the SDK resent a transaction that had
            # already succeeded. Any other refusal is real.
            if not (key.get("token") == self._token and _commit_in(key)):
                raise _explain(refused, writes) from None
        except ClientError as error:
            invalid = invalid_actions(error)
            for place, staged in enumerate(writes, _FIRST_WRITE):
                if place in invalid:
                    raise StagingError(
                        f"DynamoDB cannot apply the write to {staged.table.name!r}, so nothing was "
                        f"committed. Fix the write or the item: {invalid[place]}"
                    ) from None
            raise
        self._may_hold = False

    def release(self, *, interrupted: bool) -> None:
        if interrupted or not self._may_hold:  # a worker that is being stopped makes no more calls
            return
        with suppress(Exception):
            self._dynamo.delete(
                self._address | expressions({"token": self._token}, ConditionExpression=_IS_OURS)
            )

    def _completion(self, commit: Commit) -> Request:
        result = ", #result = :result" if commit.result else ""
        return self._address | expressions(
            {"token": self._token, "at": to_millis(commit.at), "result": commit.result},
            UpdateExpression=f"SET #committed_at = :at{result} REMOVE #lease_until",
            ConditionExpression=_IS_OURS,
        )


def sample_keys(dynamo: Dynamo, table: str) -> set[str]:
    """The operations that have keys among the table's first few thousand, which are in no order."""
    request = expressions({}, ProjectionExpression="#id, #committed_at")
    pages = dynamo.client.get_paginator("scan").paginate(TableName=table, **request)
    items = (item for page in islice(pages, _SAMPLED_PAGES) for item in page["Items"])
    return {item["id"]["S"].partition("#")[0] for item in items if "committed_at" in item}


def _state_in(item: Item, format: int) -> str:
    require_known_format(int(item["v"]), format)
    return str(item["state"])


def _by_name(items: Iterable[Item], format: int) -> dict[str, str]:
    return {item["id"].removeprefix(_STATE): _state_in(item, format) for item in items}


def _commit_in(item: Item) -> Commit | None:
    require_known_format(int(item["v"]), KEY_FORMAT)
    if "committed_at" not in item:
        return None
    return Commit(item.get("event_id"), from_millis(int(item["committed_at"])), item.get("result"))


def _explain(refused: Refused, writes: Sequence[StagedItem]) -> Exception:
    """The error for a refused commit, chosen by which of its conditions was false."""
    if _ROW in refused.items:
        return LeaseLostError("The event has passed to another worker.")
    if _KEY in refused.items:
        return KeyBusyError("The key has passed to another worker.")
    found = [(writes[place - _FIRST_WRITE], item) for place, item in refused.items.items()]
    if any(staged.has_changed(item) or not staged.write for staged, item in found):
        return StaleReadError("An item read with op.get changed before the commit.")
    return ConditionFailedError(
        f"The ConditionExpression of a write to {found[0][0].table.name!r} was false, so nothing "
        "was committed. To let that pass, read the item with op.get and raise Skip."
    )
