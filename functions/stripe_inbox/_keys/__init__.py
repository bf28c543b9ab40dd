"""The key store: where an operation key commits once, together with the handler's writes.

Every store keeps this contract, and nothing outside this package asks which store it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar, Protocol, TypeVar

from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._core.tables import Table
from stripe_inbox._inbox.row import Lease, Row
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.staging import StagedItem

_Result = TypeVar("_Result")

KEY_FORMAT = 1
CLOSED_RESULT = '{"closed":true}'  # with no event, it marks a key whose work a person gave up
DYNAMODB, POSTGRES = "dynamodb", "postgres"  # how a `KeyStore.identity` begins
NO_SESSION = (
    "op.session needs a SQLAlchemy store. Pass store=SQLAlchemy(sessions) to App or to this "
    "operation."
)


@dataclass(frozen=True)
class Commit:
    """What is kept with a key, for ever."""

    event_id: str | None  # None for an imported key
    at: datetime
    result: str | None = field(default=None, repr=False)  # JSON
    outbox: Sequence[Row] = ()  # its messages, until they are in the inbox

    @property
    def is_closed(self) -> bool:
        return self.event_id is None and self.result == CLOSED_RESULT


class Imported(StrEnum):
    """What importing one key found."""

    NEW = "imported"
    BEFORE = "already_imported"
    COMMITTED = "already_committed"  # by an event here, so both systems have done its work
    HELD = "held"  # by a running handler, which may yet fail and leave it unused


class Subscriptions(Protocol):
    """One customer's subscription rows and the state behind them, in a key's transaction."""

    def read_state(self, name: str) -> str | None:
        """Read one of this customer's states, as `StoredState.read_state` does."""

    def write_state(self, name: str, state: str) -> None: ...

    def read_row(self, product: str) -> dict[str, Any] | None:
        """The customer's row for this product, or None.

        An old row may lack the newer attributes, and an `owner` may have become text.
        """

    def write_row(self, row: Mapping[str, Any]) -> None:
        """Set every attribute of ours, and leave any of the user's own."""

    def clear_owner(self, product: str) -> None:
        """Empty the owner of a row that was read, and change nothing else."""

    def index_owners(self, before: Set[str], after: Set[str]) -> None:
        """Keep the rows findable by owner, now that their owners are `after` and not `before`."""


class StoredState(Protocol):
    """What `billing` remembers between events, as one transaction reads and writes it."""

    def read_state(self, name: str, format: int = KEY_FORMAT) -> str | None:
        """The state that was last committed under this name, or None.

        The transaction commits only if the state is still the same then. Raises `NewerFormatError`
        if it was written in a format above `format`.
        """

    def write_state(self, name: str, state: str, format: int = KEY_FORMAT) -> None:
        """Replace what was read, in the same transaction."""

    def subscriptions(self, customer: str) -> Subscriptions: ...


class Claim(StoredState, Protocol):
    """One run's hold on one key."""

    callbacks: Sequence[Callable[[], object]]
    """What the handler asked to have run after the commit. Empty until that has happened."""

    def acquire(self) -> Commit | None:
        """Take the key, or return its earlier commit. Raises `KeyBusyError` if it is held."""

    def finds_no_keys_of(self, operation: str) -> bool:
        """Whether the operation has no committed key. False in a store that cannot search."""

    def connection(self) -> Any:
        """The SQL connection whose transaction holds the key."""

    def session(self) -> Any:
        """The SQLAlchemy session in the transaction that holds the key."""

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        """Those of these keys that have committed, read from within this claim."""

    def peek_state(self, name: str) -> str | None:
        """As `read_state`, but it takes no lock, and the key commits even if the state changes."""

    def commit(self, commit: Commit, writes: Sequence[StagedItem], row_update: Request) -> None:
        """Commit the key, the writes, the state and the outbox as one.

        `row_update` records that on the event, in a store that `commits_with_row`.
        """

    def release(self, *, interrupted: bool) -> None:
        """Give the key up unless it has committed. Never raises: a claim also lapses by itself."""


class KeyStore(Protocol):
    """The keys of one store, opened for one inbox."""

    import_batch_size: int

    def place(self) -> str:
        """Where the keys are, in words for a person to check."""

    def identity(self) -> str:
        """A name for the store that is safe to record, and changes only with its address."""

    def has_keys_of(self, operation: str, until: datetime) -> bool:
        """Whether any key of this operation is here. DynamoDB would have to scan, and says no."""

    def was_emptied(self, since: datetime) -> bool:
        """Whether every key that had committed by then is gone.

        This is for a store whose claims cannot search. Any other store answers False.
        """

    def unsent(self, operation: str, event_id: str, until: datetime) -> list[OperationKey]:
        """This event's keys whose messages still wait with them."""

    def claim(self, key: OperationKey, lease: Lease) -> Claim: ...

    def look_up(self, key: OperationKey, until: datetime) -> Commit | None:
        """The key's commit, without claiming it. Raises `KeyBusyError` if it is held."""

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        """Those of these keys that have committed, in few reads."""

    def clear_outbox(self, key: OperationKey, until: datetime) -> None:
        """Forget the key's messages, now that the inbox has them."""

    def import_keys(self, key_ids: Sequence[str], *, closed: bool = False) -> list[Imported]:
        """Mark these distinct keys as used. None that is used or held is changed."""

    def reopen_keys(self, key_ids: Sequence[str]) -> None:
        """Make those of these keys unused again that were marked as `closed`, and no other."""

    def states(self, names: Sequence[str], format: int) -> dict[str, str]:
        """Those of these states that exist, by name, in few reads."""

    def search_states(self, prefix: str, text: str, format: int) -> Iterator[tuple[str, str]]:
        """The states with this prefix whose name or content holds `text`, each after its name.

        It reads them all, a page at a time.
        """

    def search_subscriptions(self, text: str) -> dict[str, dict[str, str]]:
        """Search as `search_states` does, in the states of `Subscriptions`, by customer
        and name.
        """

    def subscription_states(self, customers: Mapping[str, str]) -> dict[str, str]:
        """The tracker's state of each subscription that has one, given the customer of each."""

    def subscribed_products(self, customer: str) -> list[str]:
        """The products for which this customer has a subscription row."""

    def change_state(self, change: Callable[[StoredState], _Result]) -> _Result:
        """Run `change` in a transaction of its own, with no key, as a command does.

        Raises `StaleReadError` or `KeyBusyError`, having changed nothing, if a worker interferes.
        """

    def close(self) -> None: ...


class ReadSecret(Protocol):
    def __call__(self, name: str, /, *, fresh: bool = False) -> str: ...


class Store(ABC):
    """What `store=` takes. It touches nothing until it is opened for an inbox and used."""

    # Whether a key commits in one transaction with its event's row. If not, its messages wait with
    # the key, and the pipeline copies them to the inbox and then updates the row.
    commits_with_row: ClassVar[bool]

    @abstractmethod
    def open(self, inbox: Inbox, read_secret: ReadSecret) -> KeyStore: ...

    def subscription_tables(self, *, by_owner: bool) -> Sequence[Table]:
        """What the stack must create for `Claim.subscriptions`: the rows' table first, if any."""
        return ()

    def adopt(self, what: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Prepare a handler to run in this store's transaction, or raise if it never could."""
        return function

    def wake(self, read_secret: ReadSecret) -> None:  # noqa: B027
        """Get ready, before each row's code runs, any connection that the user's code may share."""

    def close(self) -> None:  # noqa: B027
        """Close any connections that are kept between events. A later event opens a new one."""
