"""Event types, patterns in which `*` stands for any text, and how Stripe's API takes them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from typing import Any


def matches(patterns: Iterable[str], event_type: str) -> bool:
    # Thin types hold brackets (`v2.core.account[identity].updated`), which are plain text here.
    return any(fnmatchcase(event_type, pattern.replace("[", "[[]")) for pattern in patterns)


# What `doctor` sends. It goes the whole way through the inbox, but no operation ever sees it.
PROBE_TYPE = "stripe_inbox.probe"

# What `backfill --adopt` and `--regrant` send. Only the `grants` that they name sees them.
ADOPT_TYPE, REGRANT_TYPE = CORRECTION_TYPES = ("stripe_inbox.adopt", "stripe_inbox.regrant")

# What Stripe sends when `doctor` asks. Only an operation that names it in full sees it.
PING_TYPE = "v2.core.event_destination.ping"
# Stripe approves or declines a card payment by the answer to these. The inbox answers before any
# handler runs, so no pattern subscribes to them.
SYNCHRONOUS = ("issuing_authorization.request", "v1.issuing_authorization.request")

_SAME_FACT = {
    "invoice.payment_succeeded": "invoice.paid",
    "checkout.session.async_payment_succeeded": "checkout.session.completed",
    "charge.refund.updated": "refund.updated",
}
_THIN_ONLY = {"v1.refund.succeeded": "refund.updated", "v1.refund.canceled": "refund.updated"}
_MOST_TYPES = 20  # in one request for events


def is_thin(pattern: str) -> bool:
    return pattern.startswith(("v1.", "v2."))


def thin_twin(snapshot_type: str) -> str:
    return f"v1.{snapshot_type}"


def snapshot_twin(event_type: str) -> str:
    """The snapshot type that reports the same change. Any other type is its own twin."""
    return _THIN_ONLY.get(event_type) or event_type.removeprefix("v1.")


@dataclass(frozen=True)
class TypeFilter:
    """The event types of one request for Stripe's events: those with a prefix, or a few named."""

    prefix: str = ""
    types: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ",".join(self.types) or f"{self.prefix}*"

    @property
    def parameters(self) -> dict[str, Any]:
        if self.types:
            return {"types": list(self.types)}
        return {"type": self.name} if self.prefix else {}


def type_filters(patterns: Iterable[str]) -> list[TypeFilter]:
    """Filters that list each matching snapshot event once. `a.*.b` lists all of `a.*`."""
    snapshot = sorted({pattern for pattern in patterns if not is_thin(pattern)})
    prefixes: list[str] = []
    for prefix in sorted({each.partition("*")[0] for each in snapshot if "*" in each}):
        if not prefix.startswith(tuple(prefixes)):
            prefixes.append(prefix)
    exact = [each for each in snapshot if not each.startswith(tuple(prefixes))]
    return [*(TypeFilter(prefix=prefix) for prefix in prefixes), *exact_filters(exact)]


def exact_filters(types: Sequence[str]) -> list[TypeFilter]:
    starts = range(0, len(types), _MOST_TYPES)
    return [TypeFilter(types=tuple(types[start : start + _MOST_TYPES])) for start in starts]


def enabled_events(patterns: Iterable[str], known: Collection[str]) -> list[str]:
    """The types that an endpoint must subscribe to for these patterns.

    A named type is kept beside `*`, because Stripe's `*` leaves out a few that must be named.
    """
    snapshot = {pattern for pattern in patterns if not is_thin(pattern)}
    return sorted({*spelled_out(snapshot - {"*"}, known), *(snapshot & {"*"})})


def spelled_out(patterns: Collection[str], known: Collection[str]) -> list[str]:
    """Replace each pattern with the known types that it matches, since an endpoint takes none."""
    wild = [pattern for pattern in patterns if "*" in pattern]
    matched = {each for each in known if matches(wild, each)} - {"*", PING_TYPE, *SYNCHRONOUS}
    return sorted({*patterns} - {*wild} | matched)


def unknown_types(patterns: Iterable[str], known: Collection[str]) -> list[str]:
    """The types and patterns that match nothing known: typos, or newer than the SDK."""
    return [each for each in patterns if not is_known(each, known)]


def is_known(pattern: str, known: Collection[str]) -> bool:
    return pattern in known or any(matches([pattern], each) for each in known)


def overlap(first: Collection[str], second: Collection[str]) -> bool:
    """Whether one fact may be reported by a type of each. A thin type counts as its twin."""
    pairs = product(*({_fact_of(each) for each in side} for side in (first, second)))
    return any(_may_meet(one, other) for one, other in pairs)


def _fact_of(event_type: str) -> str:
    snapshot_type = snapshot_twin(event_type)
    return _SAME_FACT.get(snapshot_type, snapshot_type)


def _may_meet(one: str, other: str) -> bool:
    if "*" in one and "*" in other:
        starts = sorted(each.partition("*")[0] for each in (one, other))
        return starts[1].startswith(starts[0])
    return matches([one], other) or matches([other], one)
