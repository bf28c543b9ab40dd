"""Pause stops the consumers and the sweeper. Ingest goes on, and deadlines stand still."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stripe_inbox._core.clock import Clock
from stripe_inbox._inbox.control import Control, Pauses
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.dispatch import Dispatcher, in_batches

_PAUSES_KEPT = 200


@dataclass(frozen=True)
class PauseSwitch:
    inbox: Inbox
    reader: InboxReader
    control: Control
    dispatcher: Dispatcher
    clock: Clock
    threads: int = 1

    def pause(self, by: str) -> bool:
        """Pause the inbox. False if it was paused. Consumers notice within `Timing.pause_cache`."""
        pauses = self.control.pauses()
        if not pauses.active:
            self.control.save_pauses(Pauses(self.clock.now(), by, pauses.past))
        return not pauses.active

    def resume(self, by: str) -> bool:
        """End the pause, or return False if there was none. Follow it with `release_waiting`."""
        pauses = self.control.pauses()
        if pauses.since:
            past = (*pauses.past, (pauses.since, self.clock.now()))[-_PAUSES_KEPT:]
            self.control.save_pauses(Pauses(None, by, past))
        return pauses.active

    def release_waiting(self) -> Iterator[int]:
        """Queue what waited, oldest first, and yield each batch's count.

        If this is cut short, the sweeper does the rest.
        """
        # Wait for the consumers' cached pause to expire, or they would drop these messages.
        self.clock.sleep(self.inbox.settings.timing.pause_cache.total_seconds())
        entries = sorted(self.reader.indexed(StateIndex.OPEN), key=lambda entry: entry.received_at)
        yield from in_batches([entry.id for entry in entries], self._release, self.threads)

    def _release(self, ids: Sequence[str]) -> int:
        rows, now = self.reader.summaries(ids), self.clock.now()
        moved = (
            self.inbox.redispatch(row, now + self.inbox.settings.timing.handoff(0))
            for row in rows
            if row.state.is_open and (row.not_before or now) <= now
        )
        ready = [row for row in moved if row]
        return len(ready) - len(self.dispatcher.dispatch(ready))
