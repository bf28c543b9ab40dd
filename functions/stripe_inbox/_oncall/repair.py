"""Replay, close and erase. Each is void if the row has changed since it was read."""

from dataclasses import dataclass

from stripe_inbox._core.clock import Clock
from stripe_inbox._inbox.row import CLOSED, ERASED, REPLAYED, HistoryEntry, Row, State
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.dispatch import Dispatcher
from stripe_inbox.errors import NotAllowedError

LONGEST_REASON = 500


def require_replayable(row: Row) -> None:
    if row.is_erased:
        raise NotAllowedError("The payload was erased, so there is nothing to run.")
    if row.state is State.PROCESSING:
        raise NotAllowedError("An attempt is under way. Wait for it to end.")


def require_closable(row: Row) -> None:
    if row.state is not State.DEAD:
        raise NotAllowedError(f"The state is {row.state}, and only a dead row can be closed.")


def require_erasable(row: Row) -> None:
    if not row.state.is_finished:
        which, remedy = (
            ("An open", "Let it finish") if row.state.is_open else ("A dead", "Close it")
        )
        raise NotAllowedError(f"{which} row still needs its payload. {remedy}, then erase again.")


@dataclass(frozen=True)
class Repairer:
    inbox: Inbox
    dispatcher: Dispatcher
    clock: Clock
    by: str  # who is doing this, for the row's history

    def replay(self, row: Row) -> Row:
        """Reopen the row and queue it. Should queueing fail, the sweeper does it."""
        require_replayable(row)
        entry = HistoryEntry(self.clock.now(), REPLAYED, by=self.by)
        reopened = _changed(self.inbox.reopen(row, entry))
        self.dispatcher.dispatch([reopened])
        return reopened

    def close(self, row: Row, reason: str) -> Row:
        """Give a dead row up on purpose. It ends `ignored`, and can still be replayed."""
        require_closable(row)
        entry = HistoryEntry(self.clock.now(), CLOSED, reason[:LONGEST_REASON], self.by)
        return _changed(self.inbox.close(row, entry))

    def erase(self, row: Row, *, keep_owner: bool = False) -> Row:
        require_erasable(row)
        if row.is_erased:
            return row
        entry = HistoryEntry(self.clock.now(), ERASED, by=self.by)
        return _changed(self.inbox.erase(row, entry, keep_owner=keep_owner))


def _changed(row: Row | None) -> Row:
    if row is None:
        raise NotAllowedError("The row changed in the meantime. Look at it, then try again.")
    return row
