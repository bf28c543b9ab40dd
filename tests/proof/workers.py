"""Workers that run one at a time, so that a seed decides every interleaving."""

from datetime import UTC, datetime, timedelta

from greenlet import getcurrent, greenlet

from stripe_inbox.testing import SimulatedClock


class Killed(BaseException):
    """Unwinds a dead worker. Whatever it tries on the way out never leaves the process."""


class Worker(greenlet):
    """One Lambda invocation. It hands back control just before each call to the outside."""

    next_call = ""  # the name of the call that it is about to make

    def __init__(self, role, number, work):
        super().__init__(work)
        self.role, self.name = role, f"{role}-{number}"
        self.killed = self.stalled = False
        self.skew = timedelta()

    def step(self):
        self.stalled = False
        try:
            self.switch()
        except Killed:
            assert self.killed

    def finish(self):
        """Run until it ends or stalls."""
        self.step()
        while not (self.dead or self.stalled):
            self.step()

    def wait_for_turn(self):
        if not self.killed:
            self.parent.switch()
        if self.killed:
            raise Killed

    def stall(self):
        self.stalled = True
        self.wait_for_turn()

    def die(self):
        self.killed = True
        raise Killed


def current_worker():
    running = getcurrent()
    return running if isinstance(running, Worker) else None


class SkewedClock(SimulatedClock):
    """Each worker reads it with a skew of its own."""

    def __init__(self):
        super().__init__(datetime(2030, 1, 1, tzinfo=UTC))

    @property
    def true_time(self):
        return super().now()

    def now(self):
        worker = current_worker()
        return self.true_time + worker.skew if worker else self.true_time
