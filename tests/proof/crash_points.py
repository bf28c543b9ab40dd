"""Every fault at every call. The calls are found by recording a clean run of each path."""

from dataclasses import dataclass

from tests.proof.business import TWINS, UPDATE, Business, event
from tests.proof.faults import Fault
from tests.proof.world import World

# The SDK hides a fault that strikes once, so these also strike every try of the call.
_MAY_LAST = (Fault.FAILS, Fault.REPLY_LOST, Fault.LANDS_LATE, Fault.THROTTLED)


def an_event_delivered_twice(world):
    for _ in range(2):
        world.deliver(event("evt_1", UPDATE))
        world.drain()


def twins_with_a_message(world):
    world.deliver(event("evt_1", TWINS[0]))
    world.deliver(event("evt_2", TWINS[1]))


def a_lone_event_with_messages(world):
    """No twin comes to make good what this event leaves undone."""
    world.deliver(event("evt_1", shipping="works"))


def a_lost_stream_record(world):
    world.deliver(event("evt_1", UPDATE))
    world.stream.clear()


def a_prompt_retry(world):
    world.deliver(event("evt_1", shipping="fails once"))
    world.drain()
    world.clock.sleep(5)
    world.drain()


def a_rejection(world):
    world.deliver(event("evt_1", shipping="rejects"))


def a_failure_until_the_deadline(world):
    world.deliver(event("evt_1", shipping="false condition"))


def a_replay(world):
    world.deliver(event("evt_1", UPDATE))
    world.drain()
    world.replay("evt_1").finish()


def a_first_run_and_a_rename(world):
    """The only path that starts with no memory of its operations."""
    world.deliver(event("evt_1"))
    world.settle()
    world.deploy(world.business.release("bonus"))
    world.deliver(event("evt_2", TWINS[1]))
    world.drain()
    world.deploy(world.business.release("bonus", formerly="reward"))


PATHS = (
    a_first_run_and_a_rename,
    an_event_delivered_twice,
    twins_with_a_message,
    a_lone_event_with_messages,
    a_lost_stream_record,
    a_prompt_retry,
    a_rejection,
    a_failure_until_the_deadline,
    a_replay,
)
POSTGRES_PATHS = (twins_with_a_message, a_lone_event_with_messages, a_rejection)


@dataclass(frozen=True)
class CrashPoint:
    path: object
    business: type
    place: int  # among the calls of the clean run
    call: str
    fault: Fault
    lasts: bool

    def __str__(self):
        how = f"{self.fault.value}{', at every try' if self.lasts else ''}"
        return (
            f"{self.path.__name__} on {self.business.name}: call {self.place} ({self.call}) {how}"
        )


def discover(path, business=Business):
    calls = []
    world = run(path, business, calls.append)
    assert not world.breaches, f"{path.__name__} fails with no fault: {world.breaches}"
    points = []
    for place, call in enumerate(calls):
        if business is not Business and call.role not in business.roles:
            continue
        if business.only_calls and not any(part in call.name for part in business.only_calls):
            continue
        for fault in call.faults:
            for lasts in (False, True) if fault in _MAY_LAST and call.is_retried else (False,):
                points.append(CrashPoint(path, business, place, str(call), fault, lasts))
    return points


def crash(point):
    calls = []

    def choose_fault(call):
        calls.append(call)
        if len(calls) == point.place + 1:
            assert str(call) == point.call, "the run has left the path that was recorded"
            return point.fault
        is_another_try = len(calls) > point.place and call is calls[point.place]
        return point.fault if point.lasts and is_another_try else None

    world = run(point.path, point.business, choose_fault)
    assert world.faults_injected, f"{point} was never reached"
    return world


def run(path, business=Business, choose_fault=lambda call: None):
    with World(business=business) as world:
        if path is not a_first_run_and_a_rename:
            world.remember_operations()
        world.choose_fault = choose_fault
        path(world)
        world.conclude()
    return world
