"""What can be known of an app without its code: its operations, and which rows are theirs.

A deploy records the manifest in Parameter Store, for the commands and for the Lambdas that do not
import the app. The consumer asks the same records, so all of them agree on whose a row is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from stripe_inbox._core.event_types import (
    CORRECTION_TYPES,
    PING_TYPE,
    is_thin,
    matches,
    snapshot_twin,
    thin_twin,
)

TRACKER = "track-subscriptions"  # the operation of `billing.track_subscriptions`

_Record = TypeVar("_Record")


def grants_family(name: str) -> list[str]:
    """The three operations of a `grants`.

    They are for the purchase, for a refund or a lost dispute, and for the undoing of one.
    """
    return [name, f"{name}:reversal", f"{name}:revision"]


def grants_name(operation: str) -> str:
    """The name of the `grants` that one of those three operations belongs to."""
    name = operation.rpartition(":")[0]
    return name if operation in grants_family(name) else operation


class Addressed(Protocol):
    """The part of an inbox row that says which operations it is for."""

    @property
    def type(self) -> str: ...

    @property
    def only(self) -> Sequence[str]:
        """The operations that the row was admitted for, as by a backfill. Empty for all."""


@dataclass(frozen=True, kw_only=True)
class OperationOutline:
    """One operation, without its functions."""

    name: str
    types: tuple[str, ...] = ()  # event types and patterns
    facts: tuple[str, ...] = ()  # that its trigger stands for; none if `on=` lists event types
    formerly: str | None = None  # its first name, if it was renamed
    group: str | None = None  # the `grants` that it is a part of
    replaces: tuple[str, ...] = ()  # the `formerly=` of that `grants`
    keyed_on_id: bool = False  # its trigger keys it on the object's id; other keys are opaque
    fulfils: bool = False  # it delivers what the customer paid for
    is_unjudged: bool = False  # `fulfils=False`: no payment is judged by it
    narrowed_to: tuple[str, ...] = ()  # the `mode=` or `reasons=` of its trigger, if it has them
    in_postgres: bool = False  # whether its keys are in Postgres, and not in DynamoDB
    # The `app.secret` name of that database. None if the app holds the DSN, which is not recorded.
    database_secret: str | None = None

    @property
    def public_name(self) -> str:
        """The name that the user gave it, which all the operations of a `grants` share."""
        return self.group or self.name

    @property
    def key_name(self) -> str:
        """The name that its new keys are kept under."""
        return self.formerly or self.name

    @property
    def key_names(self) -> list[str]:
        """Every name under which its work may have committed.

        What a `grants` replaces may be an earlier `grants`, whose parts match its own, or
        operations of the user's, any of which may have handled a purchase or a refund.
        """
        part = self.name.removeprefix(self.public_name)
        counterparts = (old + part for old in self.replaces)
        return list(dict.fromkeys([self.key_name, *self.replaces, *counterparts]))

    @property
    def names(self) -> list[str]:
        """Its present name, and then its former ones."""
        return list(dict.fromkeys([self.name, *self.key_names]))

    @property
    def acts_once_per_fact(self) -> bool:
        """Whether it is known to act once on a fact, under however many event ids that comes."""
        return self.keyed_on_id or self.group is not None or self.name == TRACKER

    def is_for(self, row: Addressed) -> bool:
        """Whether this operation should be given the event in this inbox row.

        Its `on=` must cover the event's type, and the row must not have been admitted for other
        operations only. Its `when=` is not asked here, and may still pass the event over.
        """
        return self.takes(row.type) and self.is_addressed_by(row)

    def takes(self, event_type: str) -> bool:
        """Whether its `on=` covers this type.

        A trigger also takes the thin twins of its types. No pattern takes Stripe's ping, or a
        correction, which is for the last of the three operations of a `grants`.
        """
        if event_type in CORRECTION_TYPES:
            return self.group is not None and self.name == grants_family(self.group)[-1]
        if event_type == PING_TYPE:
            return PING_TYPE in self.types
        return matches(self.types, snapshot_twin(event_type) if self.facts else event_type)

    def is_addressed_by(self, row: Addressed) -> bool:
        """Whether the row was admitted for all operations, or for this one under any name."""
        return not row.only or any(name in row.only for name in self.names)

    def record_in(self, records: Mapping[str, _Record]) -> _Record | None:
        """Its own entry among a row's records, which a rename may have left under its first name.

        The record of an operation that a `grants` replaces is not the `grants`'s own.
        """
        return records.get(self.name) or records.get(self.key_name)


class Ignored(NamedTuple):
    """A kind of purchase that is not the app's business, as `app.ignore` declares it."""

    fact: str
    narrowed_to: tuple[str, ...]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The outline of an app."""

    operations: Mapping[str, OperationOutline] = field(default_factory=dict)  # by name
    senders: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    has_owners: bool = False
    ignored: tuple[Ignored, ...] = ()

    @classmethod
    def of(cls, *operations: OperationOutline, **rest: Any) -> Self:
        return cls(operations={each.name: each for each in operations}, **rest)

    def named(self, name: str) -> list[OperationOutline]:
        """What a person means by this name: one operation, or all those of a `grants`."""
        return [each for each in self.operations.values() if name in (each.name, each.group)]

    @property
    def grants(self) -> dict[str, list[str]]:
        """The name of each `grants`, with the names that it replaces."""
        return {each.group: list(each.replaces) for each in self.operations.values() if each.group}

    @property
    def postgres(self) -> dict[str, str | None]:
        """The name of each operation whose keys are in Postgres, with its database's secret."""
        on_postgres = (each for each in self.operations.values() if each.in_postgres)
        return {each.name: each.database_secret for each in on_postgres}

    @property
    def types(self) -> list[str]:
        return sorted({pattern for each in self.operations.values() for pattern in each.types})

    @property
    def thin_types(self) -> list[str]:
        """What a destination for thin events should send."""
        triggered = (each for each in self.operations.values() if each.facts)
        twins = {thin_twin(pattern) for each in triggered for pattern in each.types}
        return sorted(twins | set(filter(is_thin, self.types)))

    def blind_to_twins(self, snapshot_type: str) -> list[str]:
        """The operations that take both this type and its thin twin, and may run for each."""
        twins = (snapshot_type, thin_twin(snapshot_type))
        return [
            each.name
            for each in self.operations.values()
            if not each.acts_once_per_fact and all(map(each.takes, twins))
        ]

    def to_dict(self) -> dict[str, Any]:
        """The stored form, which has an entry for each field, listing the operations that have it.

        Keep this form. During an upgrade or a rollback, each release's preflight reads what the
        other one stored, and recognizes a rollback by a digest of it. It is also smaller than a
        record for each operation would be, and the parameter holds only 8 KB.
        """
        operations = self.operations.values()
        for_verify = {
            "unjudged": [each.name for each in operations if each.is_unjudged],
            "narrowed_to": {o.name: list(o.narrowed_to) for o in operations if o.narrowed_to},
            "ignored": [[each.fact, list(each.narrowed_to), each.reason] for each in self.ignored],
        }
        return {name: entry for name, entry in for_verify.items() if entry} | {
            "operations": {each.name: list(each.types) for each in operations},
            "senders": list(self.senders),
            "postgres": self.postgres,
            "keyed_on_id": [each.name for each in operations if each.keyed_on_id],
            "formerly": {each.name: each.formerly for each in operations if each.formerly},
            "retired": list(self.retired),
            "facts": {each.name: list(each.facts) for each in operations if each.facts},
            "fulfils": [each.name for each in operations if each.fulfils],
            "grants": self.grants,
            "has_owners": self.has_owners,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read what any release stored: an older one lacks entries, and a newer one adds some."""
        return cls.of(
            *(_stored_operation(name, stored) for name in stored["operations"]),
            senders=tuple(stored.get("senders", ())),
            retired=tuple(stored.get("retired", ())),
            has_owners=stored.get("has_owners", False),
            ignored=tuple(
                Ignored(fact, tuple(narrowed_to), reason)
                for fact, narrowed_to, reason in stored.get("ignored", ())
            ),
        )


def _stored_operation(name: str, stored: Mapping[str, Any]) -> OperationOutline:
    outline = OperationOutline(
        name=name,
        types=tuple(stored["operations"][name]),
        facts=tuple(stored.get("facts", {}).get(name, ())),
        formerly=stored.get("formerly", {}).get(name),
        keyed_on_id=name in stored.get("keyed_on_id", ()),
        fulfils=name in stored.get("fulfils", ()),
        is_unjudged=name in stored.get("unjudged", ()),
        narrowed_to=tuple(stored.get("narrowed_to", {}).get(name, ())),
        in_postgres=name in stored.get("postgres", {}),
        database_secret=stored.get("postgres", {}).get(name),
    )
    for group, replaces in stored.get("grants", {}).items():
        if name in grants_family(group):
            return replace(outline, group=group, replaces=tuple(replaces))
    return outline
