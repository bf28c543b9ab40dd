"""Subscription rows in Postgres, in plain SQL that any driver's transaction can run."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from stripe_inbox._keys import StoredState

_VALUES = (
    *("subscription", "status", "price", "quantity", "current_period_end", "owner", "account"),
    *("cancel_at", "trial_end", "pause_collection", "guessed", "last_event_id", "version"),
)
STATE_PREFIX = "#subscriptions#"  # no operation's name starts with "#"
PRODUCTS = "SELECT product FROM {subscriptions} WHERE customer = %s"
_CLEAR_OWNER = "UPDATE {subscriptions} SET owner = NULL WHERE customer = %s AND product = %s"
_COLUMNS = ("customer", "product", *_VALUES)
_NAMES = ", ".join(_COLUMNS)
# The row needs no lock: whoever writes it holds the customer's state.
_READ = f"SELECT {_NAMES} FROM {{subscriptions}} WHERE customer = %s AND product = %s"
_WRITE = (
    f"INSERT INTO {{subscriptions}} ({_NAMES}) VALUES ({', '.join(['%s'] * len(_COLUMNS))}) "
    "ON CONFLICT (customer, product) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in _VALUES)
)


@dataclass(frozen=True)
class SqlSubscriptions:
    state: StoredState
    # Runs a statement with its values in the same transaction, and returns any rows.
    run: Callable[..., Sequence[Sequence[Any]]]
    customer: str

    def read_state(self, name: str) -> str | None:
        return self.state.read_state(self._state_id(name))

    def write_state(self, name: str, state: str) -> None:
        self.state.write_state(self._state_id(name), state)

    def read_row(self, product: str) -> dict[str, Any] | None:
        found = self.run(_READ, self.customer, product)
        return dict(zip(_COLUMNS, found[0], strict=True)) if found else None

    def write_row(self, row: Mapping[str, Any]) -> None:
        values = {**row, "owner": None if row["owner"] is None else str(row["owner"])}
        self.run(_WRITE, *(values[name] for name in _COLUMNS))

    def clear_owner(self, product: str) -> None:
        self.run(_CLEAR_OWNER, self.customer, product)

    def index_owners(self, before: Set[str], after: Set[str]) -> None:
        """Do nothing: the table has an index on its `owner` column."""

    def _state_id(self, name: str) -> str:
        return f"{STATE_PREFIX}{self.customer}#{name}"
