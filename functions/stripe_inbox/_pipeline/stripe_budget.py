"""The consumers' share of Stripe's rate limit, which the user's own app needs too.

Before each request to Stripe, a consumer books a place in one second's item of the control table.
So the share holds however many consumers run, and an event that asks Stripe nothing pays nothing.

An attempt that finds no place soon does not hold up the queue. Its row gets a time at the end of a
waiting line, so a backlog comes back at the pace at which it can be served.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from stripe_inbox._clients.dynamodb import Refused, Request, expressions, to_wire
from stripe_inbox._core.clock import EPOCH, to_millis
from stripe_inbox._inbox.control import CONTROL_FORMAT, Control
from stripe_inbox.errors import StripeRateLimitError

# Requests a second. Stripe allows 100 in live mode, 25 in a sandbox, 25 to one endpoint, and 50 at
# once. Each share is under half of every limit, so even two seconds' worth together are allowed.
_LIVE, _SANDBOX, _PER_RESOURCE = 24, 12, 12

_SECOND = timedelta(seconds=1)
_KEPT_FOR_SECONDS = 3600
_REQUESTS_PER_EVENT = 2  # sets the line's pace. Where events need more, some join it again.
# Longer waits than SQS can delay are left to the sweeper, which would send a minute's rows at once.
_LONGEST_LINE_MILLIS = 14 * 60 * 1000


@dataclass
class StripeBudget:
    """One consumer's access to the shared budget."""

    control: Control
    quiet_until: datetime = EPOCH
    """After a 429, this consumer sends no request before this time."""

    @property
    def _per_second(self) -> int:
        return _LIVE if self.control.settings.livemode else _SANDBOX

    def book(self, path: str, earliest: datetime, latest: datetime) -> datetime | None:
        """Book one request. Returns when it may be sent, or None if all that time is taken."""
        resource = path.split("/")[2]  # coarser than Stripe's endpoints, so on the safe side
        moment = earliest
        while moment <= latest:
            with suppress(Refused):
                self._take_place(int(moment.timestamp()), resource)
                return moment
            moment = moment.replace(microsecond=0) + _SECOND
        return None

    def join_line(self, now: datetime) -> timedelta:
        """How long a row should wait, so that it comes back after those that already wait."""
        start = to_millis(now + _SECOND)
        values = {
            "start": start,
            "limit": start + _LONGEST_LINE_MILLIS,
            "step": 1000 * _REQUESTS_PER_EVENT // self._per_second,
            "v": CONTROL_FORMAT,
        }
        extend = expressions(
            values,
            UpdateExpression="ADD #ends :step",
            ConditionExpression="#ends BETWEEN :start AND :limit",
        )
        begin = expressions(
            values,
            UpdateExpression="SET #ends = :start, #v = :v",
            ConditionExpression="attribute_not_exists(#ends) OR #ends < :start",
        )
        for change in (extend, begin, extend):  # another consumer may begin the line before we do
            with suppress(Refused):
                ends = self._update("stripe-line", change | {"ReturnValues": "ALL_NEW"})["ends"]
                return timedelta(milliseconds=int(ends) - to_millis(now))
        anywhere = self.control.dynamo.random.uniform(0, _LONGEST_LINE_MILLIS)  # the line is full
        return _SECOND + timedelta(milliseconds=anywhere)

    def _take_place(self, second: int, resource: str) -> None:
        values = {
            "one": 1,
            "in_all": self._per_second,
            "per_resource": _PER_RESOURCE,
            "v": CONTROL_FORMAT,
            "expires_at": second + _KEPT_FOR_SECONDS,
        }
        change = expressions(
            values,
            {"resource": f"/{resource}"},
            UpdateExpression="SET #v = :v, #expires_at = :expires_at ADD #all :one, #resource :one",
            ConditionExpression="(attribute_not_exists(#all) OR #all < :in_all) "
            "AND (attribute_not_exists(#resource) OR #resource < :per_resource)",
        )
        self._update(f"stripe-second#{second}", change)

    def _update(self, item_id: str, change: Request) -> Request:
        item = {"TableName": self.control.settings.control_table, "Key": to_wire({"id": item_id})}
        return self.control.dynamo.update(item | change)


class Pacer:
    """Paces the requests of one attempt.

    The first request waits a second at most. Later ones wait longer, since to give up then would
    waste the answers so far. None waits past half of the time that the invocation had left.
    """

    def __init__(self, budget: StripeBudget, time_left: timedelta) -> None:
        self._budget = budget
        self._clock = budget.control.dynamo.clock
        self._waits_until = self._clock.now() + time_left / 2
        self._is_patient = False
        self._refusal: StripeRateLimitError | None = None
        self._refused_until = EPOCH

    def be_patient(self) -> None:
        """Let even a first request wait long. Filing does, since it holds up no other event."""
        self._is_patient = True

    @contextmanager
    def __call__(self, path: str) -> Iterator[None]:
        """Wrap one request: wait for its place in the budget, or raise `StripeRateLimitError`."""
        if self._refusal and self._clock.now() < self._refused_until:
            raise self._refusal  # so the attempt's other operations wait with the first
        try:
            self._wait_for_place(path)
            yield
        except StripeRateLimitError as refusal:
            self._refusal = refusal
            self._refused_until = self._clock.now() + max(refusal.delay, _SECOND)
            if refusal.is_from_stripe:
                self._budget.quiet_until = self._clock.now() + refusal.delay
            raise

    def _wait_for_place(self, path: str) -> None:
        now = self._clock.now()
        earliest = max(now, self._budget.quiet_until)
        latest = max(now, self._waits_until)
        if not self._is_patient:
            latest = min(latest, now + _SECOND)
        moment = self._budget.book(path, earliest, latest)
        if moment is None:
            wait = earliest - now + self._budget.join_line(now)
            raise StripeRateLimitError(
                wait.total_seconds(),
                "The inbox is using all of its share of Stripe's rate limit.",
                is_from_stripe=False,
            )
        if (early := (moment - self._clock.now()).total_seconds()) > 0:
            self._clock.sleep(early)
        self.be_patient()
