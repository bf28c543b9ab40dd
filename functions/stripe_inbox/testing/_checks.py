"""One call that delivers events in every way that Stripe might, and compares the outcomes."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import permutations
from math import factorial
from random import Random
from typing import Any

from stripe_inbox._app.app import App
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._inbox.row import Row, State
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing._builders import twin
from stripe_inbox.testing._harness import EventLike, Harness, body_of
from stripe_inbox.testing._stripe_objects import Json

_MOST_EVENTS = 6  # 720 orders


class _Nothing:
    def __repr__(self) -> str:
        return "nothing"


_NOTHING = _Nothing()


@dataclass(frozen=True)
class _DeliveryScenario:
    name: str
    events: Sequence[Json]
    hint: str


def check_exactly_once(
    app: App,
    events: Sequence[EventLike],
    *,
    ignore: Collection[str] = (),
    setup: Callable[[Harness], object] | None = None,
    snapshot: Callable[[Harness], Any] | None = None,
    twins: bool = True,
    orders: int | None = None,
    wait: float = 3600,
    **harness_options: Any,
) -> Any:
    """Raise `AssertionError` unless redeliveries, twins and every order all end in one state.

    This shows that the runs agree. Assert on the state that it returns to show that they are right.

    Args:
        app: Your app. Each run gives it a new `Harness`.
        events: The events, in the order in which they happened.
        ignore: Tables, senders and attributes to leave out of the state, such as a timestamp.
        setup: A function that is called with each run's harness before any delivery.
        snapshot: A function from the harness to the state. By default the state is the app's tables
            and the messages sent.
        twins: Whether to deliver each event again under another id too.
        orders: How many other orders to sample. By default all are tried, for up to six events.
        wait: How many simulated seconds retries get after the last delivery.
        **harness_options: Passed on to `Harness`.
    """
    __tracebackhide__ = True
    if isinstance(events, Mapping | str | bytes) or not events:
        raise ConfigurationError("Give check_exactly_once a list of one or more events.")
    if orders is None and len(events) > _MOST_EVENTS:
        raise ConfigurationError(
            f"{len(events)} events have too many orders to try. Pass orders=100 for a sample."
        )
    if app.manifest().postgres and not (setup and snapshot):
        raise ConfigurationError(
            "This app keeps data in Postgres, which the check cannot see. Pass setup=, to empty "
            "your tables and the operation keys, and snapshot=, to read your tables."
        )
    given = [Envelope.parse(body_of(event)).document for event in events]
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)

    def run(scenario: _DeliveryScenario) -> tuple[Any, list[Row]]:
        __tracebackhide__ = True
        with Harness(app, **harness_options) as harness:
            if setup:
                setup(harness)
            for event in scenario.events:
                harness.deliver(event)
            harness.advance(wait)
            rows = harness.rows()
            if stuck := next((row for row in rows if not row.state.is_finished), None):
                raise AssertionError(_report(scenario, rows, _unfinished(stuck, wait)))
            state = deepcopy(snapshot(harness)) if snapshot else _state(harness, ignored)
            return _without(state, ignored), rows

    in_order = _DeliveryScenario("the order given", given, "")
    expected, rows = run(in_order)
    if not any(row.state is State.PROCESSED for row in rows):
        problem = "No operation took effect, so there is nothing to compare. Check on= and when=."
        raise AssertionError(_report(in_order, rows, problem))
    for scenario in _scenarios(given, twins, orders):
        found, rows = run(scenario)
        if difference := next(_differences(expected, found, "state"), None):
            raise AssertionError(_report(scenario, rows, f"{difference}\n{scenario.hint}"))
    return expected


def _scenarios(events: list[Json], twins: bool, orders: int | None) -> Iterator[_DeliveryScenario]:
    hint = "Something differs from run to run. Reset it in setup=, or name it in ignore=."
    yield _DeliveryScenario("redelivery", [*events, *events], hint)
    if twins:
        hint = "Key the operation on the business object, not on the event's id."
        for place, event in enumerate(events, 1):
            echoed = [*events[:place], twin(event), *events[place:]]
            yield _DeliveryScenario("a twin event", echoed, hint)
            if place < len(events):
                yield _DeliveryScenario("a late twin event", [*events, twin(event)], hint)
    hint = "Stripe promises no order. Fetch the latest state, or only ever move state forward."
    for order in _other_orders(len(events), orders):
        yield _DeliveryScenario("another order", [events[place] for place in order], hint)


def _other_orders(length: int, sample: int | None) -> list[tuple[int, ...]]:
    if sample is None or sample >= factorial(length) - 1:
        return list(permutations(range(length)))[1:]
    random, chosen = Random(0), {tuple(range(length))}
    while len(chosen) <= sample:
        chosen.add(tuple(random.sample(range(length), length)))
    return sorted(chosen)[1:]


def _state(harness: Harness, ignored: set[str]) -> Json:
    def text(body: Any) -> str:
        return json.dumps(body, sort_keys=True)

    tables = {
        name: {
            "/".join(item[part] for part in table.key_names): item for item in harness.items(name)
        }
        for name, table in harness.app.tables.items()
    }
    sent = {  # sorted, since the outbox promises no order
        name: sorted((_without(each.body, ignored) for each in harness.sent(name)), key=text)
        for name in harness.app.senders
    }
    return {"tables": tables, "sent": sent}


def _without(value: Any, ignored: set[str]) -> Any:
    if isinstance(value, Mapping):
        return {name: _without(v, ignored) for name, v in value.items() if name not in ignored}
    if isinstance(value, list):
        return [_without(each, ignored) for each in value]
    return value


def _differences(expected: Any, found: Any, path: str) -> Iterator[str]:
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if isinstance(expected, dict) and isinstance(found, dict):
        for name in expected | found:
            pair = expected.get(name, _NOTHING), found.get(name, _NOTHING)
            yield from _differences(*pair, f"{path}[{name!r}]")
    elif expected != found:
        yield f"{path} is {found!r}, but delivered once and in order it is {expected!r}."


def _unfinished(row: Row, wait: float) -> str:
    cause = f"{row.error.error_class}: {row.error.message}" if row.error else "Try a longer wait=."
    return f"{row.id} is {row.state} {wait:g} seconds after the last delivery. {cause}"


def _report(scenario: _DeliveryScenario, rows: list[Row], problem: str) -> str:
    lines, unlisted = [], {row.id: row for row in rows}
    for place, event in enumerate(scenario.events, 1):
        row = unlisted.pop(event["id"], None)
        outcomes = [
            f"{record.name} {record.outcome} (key {record.key})"
            for record in (row.operations.values() if row else ())
        ]
        summary = ", ".join(outcomes) or ("no operation" if row else "redelivered")
        lines.append(f"  {place}. {event['id']} {event['type']}: {summary}")
    return "\n".join([f"Under {scenario.name}: {problem}", "Deliveries:", *lines])
