"""The events: recorded objects under new ids, or else the SDK's shapes, filled at random."""

import json
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any
from uuid import UUID

import stripe

from benchmarks.recorded import TYPES, Json, another_like

SMALLEST, LARGEST = 2048, 8192

_MIX = {
    "invoice.finalized": stripe.Invoice,
    "invoice.paid": stripe.Invoice,
    "customer.subscription.updated": stripe.Subscription,
    "charge.succeeded": stripe.Charge,
    "payment_intent.succeeded": stripe.PaymentIntent,
    "checkout.session.completed": stripe.checkout.Session,
}
# Of the optional fields, the share that is not null. It sets how well an event compresses.
_FILLED = 0.15
_LISTS = {"lines": stripe.InvoiceLineItem, "items": stripe.SubscriptionItem}
_ALPHABET = string.ascii_letters + string.digits


@dataclass(frozen=True)
class Event:
    id: str
    body: bytes


class Events:
    def __init__(self, recorded: Sequence[Json] = ()) -> None:
        self._random = Random(0)
        self._recorded = cycle(self._random.sample(recorded, len(recorded)))

    def take(self, count: int, customer: str | None = None) -> list[Event]:
        return [self._event(customer or f"cus_{self._letters(14)}") for _ in range(count)]

    def twin_of(self, event: Event) -> Event:
        """Another event about the same object."""
        document = json.loads(event.body)
        return self._about(document["type"], document["data"]["object"])

    def paid_invoices(self, count: int, at: int) -> list[Event]:
        paid: list[Event] = []
        while len(paid) < count:
            found = json.loads(self.take(1)[0].body)["data"]["object"]
            if found["object"] == "invoice":
                found |= {"status": "paid", "amount_paid": 1900, "created": at}
                found["status_transitions"]["paid_at"] = at
                paid.append(self._about("invoice.paid", found))
        return paid

    def from_folder(self, folder: Path) -> list[Event]:
        """Its test-mode events of the same sizes, each under a new id."""
        events = []
        for path in sorted(folder.rglob("*.json")):
            text, new_id = path.read_text(), f"evt_{self._letters(24)}"
            document = json.loads(text)
            if SMALLEST <= len(text) <= LARGEST and not document.get("livemode"):
                body = text.replace(f'"{document["id"]}"', f'"{new_id}"', 1)
                events.append(Event(new_id, body.encode()))
        return events

    def _event(self, customer: str) -> Event:
        if found := next(self._recorded, None):
            found = another_like(found, self._letters)
            return self._about(TYPES[found["object"]], found | {"customer": customer})
        event_type = self._random.choice(list(_MIX))
        while True:
            event = self._about(event_type, self._object(_MIX[event_type]) | {"customer": customer})
            if SMALLEST <= len(event.body) <= LARGEST:
                return event

    def _about(self, event_type: str, found: Json) -> Event:
        event_id, key = f"evt_{self._letters(24)}", UUID(int=self._random.getrandbits(128))
        document = {
            "id": event_id,
            "object": "event",
            "api_version": stripe.api_version,
            "created": self._time(),
            "data": {"object": found},
            "livemode": False,
            "pending_webhooks": 1,
            "request": {"id": f"req_{self._letters(14)}", "idempotency_key": str(key)},
            "type": event_type,
        }
        return Event(event_id, json.dumps(document, indent=2).encode())

    def _object(self, shape: Any) -> dict[str, Any]:
        kind = vars(shape).get("OBJECT_NAME")
        fields = {"id": f"{kind[:2]}_{self._letters(24)}", "object": kind} if kind else {}
        for name, annotation in shape.__annotations__.items():
            if name not in fields and name[0].islower() and name != "deleted":
                fields[name] = self._value(shape, name, str(annotation))
        return fields

    def _value(self, shape: Any, name: str, annotation: str) -> Any:
        is_optional = "Optional" in annotation[:16] or annotation.endswith("NoneType]")
        if name in _LISTS:
            return {"object": "list", "data": [self._object(_LISTS[name])], "has_more": False}
        if name in ("hosted_invoice_url", "receipt_url"):
            return f"https://pay.stripe.com/{self._letters(100)}"
        if name == "metadata":
            return {"order": self._letters(12)}
        if is_optional and self._random.random() > _FILLED:
            return None
        if "List" in annotation:
            return []
        if inner := vars(shape).get("_inner_class_types", {}).get(name):
            return self._object(inner)
        if choices := re.findall(r"['\"]([a-z_]+)['\"]", annotation.partition("Literal")[2]):
            return self._random.choice(choices)
        if re.search(r"\bbool\b", annotation):
            return self._random.random() < 0.2
        if re.search(r"\bint\b", annotation):
            is_time = re.search("(created|start|end|date|_at)$", name)
            return self._time() if is_time else self._random.choice([0, 0, 1900, 4900])
        if "decimal" in annotation.lower():
            return "1900"
        return "usd" if name == "currency" else self._letters(14)

    def _time(self) -> int:
        return 1_790_000_000 + self._random.randrange(3600)

    def _letters(self, count: int) -> str:
        return "".join(self._random.choices(_ALPHABET, k=count))
