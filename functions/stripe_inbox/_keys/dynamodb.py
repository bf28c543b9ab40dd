"""Operation keys in DynamoDB: claimed with a lease, committed in one transaction."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from typing import NoReturn, Protocol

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
from stripe_inbox._core.tables import FORMAT_VERSION, require_known_format
from stripe_inbox._inbox.row import Lease, Row
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.staging import StagedItem, require_one_transaction
from stripe_inbox.errors import (
    ConditionFailedError,
    KeyBusyError,
    LeaseLostError,
    StagingError,
    StaleReadError,
)

# A committed key has no lease, so neither of these can ever be true of it.
_IS_OURS = "#token = :token AND attribute_exists(#lease_until)"
_HAS_LAPSED = "#lease_until <= :now"

_KEY, _RECEIPT, _FIRST_WRITE = 0, 1, 2  # places in the transaction


def commit_in(item: Item) -> Commit | None:
    require_known_format(int(item["v"]))
    if "committed_at" not in item:
        return None
    return Commit(item.get("event_id"), from_millis(int(item["committed_at"])), item.get("result"))


class DynamoClaim:
    def __init__(self, inbox: Inbox, key: OperationKey, lease: Lease) -> None:
        self._inbox = inbox
        self._dynamo = inbox.dynamo
        self._lease = lease
        self._token = inbox.new_token()
        self._address = {"TableName": inbox.settings.keys_table, "Key": {"id": {"S": key.id}}}

    def acquire(self) -> Commit | None:
        request = self._address | expressions(
            {
                "format": FORMAT_VERSION,
                "token": self._token,
                "event": self._lease.row.id,
                "until": to_millis(self._lease.until),
                "now": to_millis(self._dynamo.clock.now()),
            },
            UpdateExpression=(
                "SET #v = :format, #token = :token, #event_id = :event, #lease_until = :until"
            ),
            ConditionExpression=f"attribute_not_exists(#id) OR {_HAS_LAPSED} OR ({_IS_OURS})",
        )
        try:
            self._dynamo.update(request)
        except Refused as refused:
            if earlier := commit_in(refused.item):
                return earlier
            raise KeyBusyError("Another worker holds this key.") from None
        return None

    def connection(self) -> NoReturn:
        raise StagingError(
            "op.sql needs a Postgres store. Pass store=Postgres(...) to App or to this operation."
        )

    def commit(
        self,
        commit: Commit,
        writes: Sequence[StagedItem],
        messages: Sequence[Row],
        receipt: Request,
    ) -> None:
        actions = [
            {"Update": self._completion(commit)},
            {"Update": receipt},
            *(staged.action() for staged in writes),
            *({"Put": self._inbox.insertion(message, self._token)} for message in messages),
        ]
        require_one_transaction(actions)
        try:
            self._dynamo.transact(actions)
        except Refused as refused:
            key = refused.items.get(_KEY, {})
            if key.get("token") == self._token and commit_in(key):
                return  # a resend met our own commit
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

    def release(self) -> None:
        with suppress(Refused):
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


def _explain(refused: Refused, writes: Sequence[StagedItem]) -> Exception:
    if _RECEIPT in refused.items:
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


_WRITERS = 32  # the size of the client's connection pool


class Imported(StrEnum):
    NEW = "imported"
    BEFORE = "already_imported"
    COMMITTED = "already_committed"  # by an event here, so both systems have done its work
    HELD = "held"  # by a running handler, which may yet fail and leave it unused


class Importer(Protocol):
    batch_size: int
    place: str  # where the keys go, for a person to check

    def add(self, key_ids: Sequence[str]) -> list[Imported]:
        """What became of each of these distinct keys. None that is used or held is changed."""

    def close(self) -> None: ...


class DynamoImporter:
    batch_size = 500

    def __init__(self, dynamo: Dynamo, table: str) -> None:
        self._dynamo = dynamo
        self._table = table
        self._writers = ThreadPoolExecutor(_WRITERS)
        self.place = f"the DynamoDB table {table}"

    def add(self, key_ids: Sequence[str]) -> list[Imported]:
        return list(self._writers.map(self._add, key_ids))  # BatchWriteItem takes no condition

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)

    def _add(self, key_id: str) -> Imported:
        now = to_millis(self._dynamo.clock.now())
        item = to_wire({"id": key_id, "v": FORMAT_VERSION, "committed_at": now})
        # A lapsed claim is an unused key. Replacing it also fences off its worker.
        unused = expressions(
            {"now": now}, ConditionExpression="attribute_not_exists(#id) OR #lease_until <= :now"
        )
        try:
            self._dynamo.put({"TableName": self._table, "Item": item} | unused)
        except Refused as refused:
            if commit := commit_in(refused.item):
                return Imported.COMMITTED if commit.event_id else Imported.BEFORE
            return Imported.HELD
        return Imported.NEW
