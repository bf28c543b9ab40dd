"""Reading Stripe's events and objects without trusting their shape, which differs by version."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from stripe_inbox.errors import NotAnEventError

_LONGEST_ID = 255  # Stripe's own limit
PAYMENT_OBJECTS = (
    *("checkout.session", "invoice", "payment_intent", "charge"),
    *("refund", "dispute", "credit_note"),
)
_PAYMENT_FIELDS = ("invoice", "payment_intent", "charge", "latest_charge")


@dataclass(frozen=True)
class Envelope:
    """A Stripe event's JSON, with safe access to the fields that the inbox needs."""

    id: str
    type: str
    document: dict[str, Any] = field(repr=False)
    read_at: int | None = None  # Unix seconds, if its object was fetched and did not come with it

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            raise NotAnEventError("The body is not JSON. Send the event as Stripe does.") from None
        fields = _mapping(document)
        event_id, event_type = _identifier(fields.get("id")), _identifier(fields.get("type"))
        if event_id is None or event_type is None:
            raise NotAnEventError(
                "The body is not a Stripe event: it needs a string `id` and `type`, each of 1 to "
                f"{_LONGEST_ID} printable characters."
            )
        return cls(event_id, event_type, fields)

    @property
    def livemode(self) -> bool | None:
        livemode = self.document.get("livemode")
        return livemode if isinstance(livemode, bool) else None

    @property
    def account(self) -> str | None:
        """The connected account. A thin event calls it `context`."""
        return _identifier(self.document.get("account")) or self.context

    @property
    def context(self) -> str | None:
        """The value to send back as `Stripe-Context`. An organization's own events have one too."""
        return _identifier(self.document.get("context"))

    @property
    def api_version(self) -> str | None:
        return _identifier(self.document.get("api_version"))

    @property
    def created(self) -> int:
        return unix_seconds(self.document.get("created"))

    @property
    def object(self) -> dict[str, Any]:
        return _mapping(_mapping(self.document.get("data")).get("object"))

    @property
    def previous(self) -> dict[str, Any]:
        return _mapping(_mapping(self.document.get("data")).get("previous_attributes"))

    @property
    def related_object(self) -> dict[str, Any]:
        """A thin event's pointer to its object: `id`, `type` and `url`."""
        return _mapping(self.document.get("related_object"))

    @property
    def object_id(self) -> str | None:
        return id_of(self.object) or id_of(self.related_object)

    @property
    def customer(self) -> str | None:
        if "customer" in (self.object.get("object"), self.related_object.get("type")):
            return self.object_id
        return id_of(self.object.get("customer"))

    @property
    def related(self) -> tuple[str, ...]:
        """The other objects of the same payment that its object names."""
        names = _PAYMENT_FIELDS if self.object.get("object") in PAYMENT_OBJECTS else ()
        return tuple(filter(None, (id_of(self.object.get(name)) for name in names)))


def unix_seconds(time: Any) -> int:
    """A time of Stripe's in Unix seconds, or 0 if it is absent or unreadable.

    API v2, and so a thin event, gives an RFC 3339 string.
    """
    try:
        if isinstance(time, str) and not time.isdigit():
            return int(datetime.fromisoformat(time).timestamp())
        return int(time or 0)
    except (TypeError, ValueError, OverflowError):
        return 0


def id_of(reference: Any) -> str | None:
    """The id in a Stripe reference, whether or not it was expanded."""
    return _identifier(reference.get("id") if isinstance(reference, dict) else reference)


def _identifier(value: Any) -> str | None:
    usable = isinstance(value, str) and 0 < len(value) <= _LONGEST_ID and value.isprintable()
    return value if usable else None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def dig(value: Any, *names: str) -> Any:
    """The nested field, or None where any step is missing."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects_in(listing: Any) -> list[dict[str, Any]]:
    data = dig(listing, "data")
    return [each for each in data if isinstance(each, dict)] if isinstance(data, list) else []


def integer(value: Any) -> int | None:
    return value if type(value) is int else None
