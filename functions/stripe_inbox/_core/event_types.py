"""Event types, patterns in which `*` stands for any text, and how Stripe's API takes them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any


def matches(patterns: Iterable[str], event_type: str) -> bool:
    # Thin types hold brackets (`v2.core.account[identity].updated`), which are plain text here.
    return any(fnmatchcase(event_type, pattern.replace("[", "[[]")) for pattern in patterns)


# What `doctor` sends. It goes the whole way through the inbox, but no operation ever sees it.
PROBE_TYPE = "stripe_inbox.probe"

_MOST_TYPES = 20  # in one request for events


def is_thin(pattern: str) -> bool:
    return pattern.startswith(("v1.", "v2."))


@dataclass(frozen=True)
class TypeFilter:
    """One request's worth of types: those with a prefix, or a few exact ones."""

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
    return [
        *(TypeFilter(prefix=prefix) for prefix in prefixes),
        *(
            TypeFilter(types=tuple(exact[start : start + _MOST_TYPES]))
            for start in range(0, len(exact), _MOST_TYPES)
        ),
    ]


def enabled_events(patterns: Iterable[str], known: Collection[str]) -> list[str]:
    """What an endpoint must subscribe to. Stripe takes `*` there, but no other pattern."""
    snapshot = {pattern for pattern in patterns if not is_thin(pattern)}
    if "*" in snapshot:
        return ["*"]
    exact = {pattern for pattern in snapshot if "*" not in pattern}
    return sorted(exact | {each for each in known if matches(snapshot, each)})


def unknown_types(patterns: Iterable[str], known: Collection[str]) -> list[str]:
    """The snapshot types and patterns that match nothing known: typos, or newer than the SDK."""
    return [
        pattern
        for pattern in patterns
        if not is_thin(pattern) and not any(matches([pattern], each) for each in known)
    ]
