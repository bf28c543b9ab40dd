"""How far the reconciler has read, and what its last run found, in the control table.

Runs may overlap. Each item is written whole and is true by itself, so the worst that a late write
does is to have a span read again.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from stripe_inbox._core.clock import from_millis, millis_or_none, time_or_none, timestamp, to_millis
from stripe_inbox._inbox.control import Control

RECONCILE_EVERY = timedelta(hours=1)
RECONCILE_TIMEOUT = timedelta(minutes=10)
STALLED_AFTER = 3 * RECONCILE_EVERY
IDS_KEPT = 100  # of each list in a `ReconcilerRun`


class RunState(StrEnum):
    COMPLETE = "complete"
    BEHIND = "behind"  # out of time; the next run carries on from the same page
    FAILED = "failed"
    OFF = "off"  # no API key is stored


@dataclass(frozen=True)
class Gap:
    """A span that Stripe stopped listing before the reconciler had read it."""

    start: datetime
    end: datetime
    found_at: datetime


@dataclass(kw_only=True)
class ReconcilerRun:
    at: datetime
    scheduled: bool
    state: RunState = RunState.COMPLETE
    read_until: datetime | None = None  # for the key's own account
    connected_accounts: int = 0  # how many this run read
    checked: int = 0
    recovered: int = 0
    recovered_ids: list[str] = field(default_factory=list)
    unfinished: int = 0  # delivered according to Stripe, and open or dead here
    unfinished_ids: list[str] = field(default_factory=list)
    too_large_ids: list[str] = field(default_factory=list)
    gap: Gap | None = None
    error_class: str | None = None
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # what the run did not cover

    @property
    def trouble(self) -> str | None:
        """What keeps this run from counting as healthy, for the alarm, `status` and `doctor`."""
        if self.state is RunState.FAILED:
            return f"Its last run failed: {self.error or self.error_class}"
        if self.state is RunState.BEHIND:
            return "Its last run was out of time, and it is behind Stripe."
        return None

    def view(self) -> dict[str, Any]:
        gap = self.gap and {"start": timestamp(self.gap.start), "end": timestamp(self.gap.end)}
        return {
            "state": self.state.value,
            "at": timestamp(self.at),
            "scheduled": self.scheduled,
            "read_until": timestamp(self.read_until),
            "connected_accounts": self.connected_accounts,
            "checked": self.checked,
            "recovered": self.recovered,
            "recovered_ids": self.recovered_ids,
            "unfinished": self.unfinished,
            "unfinished_ids": self.unfinished_ids,
            "too_large_ids": self.too_large_ids,
            "gap": gap,
            "error": self.error_class and {"class": self.error_class, "message": self.error},
            "notes": self.notes,
        }


def is_silent(last_run_at: datetime, now: datetime) -> bool:
    return now - last_run_at > STALLED_AFTER


@dataclass(frozen=True)
class Cursor:
    """How far a list has been read. Stripe lists the newest first."""

    after: str  # the oldest event's id, or in the list of thin events, the next page's query
    created: datetime  # nothing newer is left


@dataclass(frozen=True)
class Window:
    """A span that is being read, over as many runs as it takes."""

    start: datetime
    end: datetime
    # By `TypeFilter.name`: absent until the first page is done, and None after the last.
    cursors: Mapping[str, Cursor | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    """One account's events from `since` to `read_until` have all been looked at."""

    since: datetime
    read_until: datetime
    window: Window | None = None


@dataclass(frozen=True)
class Lap:
    """The place in the list of connected accounts, which scheduled runs go through in turn."""

    after: str | None = None
    visited: int = 0
    last_length: int = 0


_RUN = "reconcile"
_LAP = "reconcile#lap"


@dataclass(frozen=True)
class Reconciliations:
    """The reconciler's items in the control table: its last run, checkpoints and lap."""

    control: Control

    def last_run(self) -> ReconcilerRun | None:
        item = self.control.read(_RUN)
        if item is None:
            return None
        return ReconcilerRun(
            at=from_millis(int(item["at"])),
            scheduled=item["scheduled"],
            state=RunState(item["state"]),
            read_until=time_or_none(item.get("read_until")),
            connected_accounts=int(item["connected_accounts"]),
            checked=int(item["checked"]),
            recovered=int(item["recovered"]),
            recovered_ids=item["recovered_ids"],
            unfinished=int(item["unfinished"]),
            unfinished_ids=item["unfinished_ids"],
            too_large_ids=item["too_large_ids"],
            gap=Gap(*(from_millis(int(each)) for each in item["gap"])) if "gap" in item else None,
            error_class=item.get("error_class"),
            error=item.get("error"),
            notes=item["notes"],
        )

    def save_run(self, run: ReconcilerRun) -> None:
        gap = run.gap
        encoded = {
            "at": to_millis(run.at),
            "state": run.state.value,
            "read_until": millis_or_none(run.read_until),
            "gap": gap and [to_millis(each) for each in (gap.start, gap.end, gap.found_at)],
        }
        self.control.write(_RUN, **(asdict(run) | encoded))

    def checkpoint(self, account: str | None, *, thin: bool = False) -> Checkpoint | None:
        item = self.control.read(_checkpoint_id(account, thin))
        if item is None:
            return None
        return Checkpoint(
            since=from_millis(int(item["since"])),
            read_until=from_millis(int(item["read_until"])),
            window=_window(item["window"]) if "window" in item else None,
        )

    def save_checkpoint(
        self, account: str | None, checkpoint: Checkpoint, *, thin: bool = False
    ) -> None:
        self.control.write(
            _checkpoint_id(account, thin),
            since=to_millis(checkpoint.since),
            read_until=to_millis(checkpoint.read_until),
            window=checkpoint.window and _window_item(checkpoint.window),
        )

    def lap(self) -> Lap:
        item = self.control.read(_LAP)
        if item is None:
            return Lap()
        return Lap(item.get("after"), int(item["visited"]), int(item["last_length"]))

    def save_lap(self, lap: Lap) -> None:
        self.control.write(_LAP, **asdict(lap))


def _checkpoint_id(account: str | None, thin: bool) -> str:
    return f"reconcile#{'thin' if thin else 'account'}#{account or 'own'}"


def _window_item(window: Window) -> dict[str, Any]:
    return {
        "start": to_millis(window.start),
        "end": to_millis(window.end),
        "cursors": [
            [name, cursor and [cursor.after, to_millis(cursor.created)]]
            for name, cursor in window.cursors.items()
        ],
    }


def _window(item: Mapping[str, Any]) -> Window:
    cursors = {
        name: Cursor(cursor[0], from_millis(int(cursor[1]))) if cursor else None
        for name, cursor in item["cursors"]
    }
    return Window(from_millis(int(item["start"])), from_millis(int(item["end"])), cursors)
