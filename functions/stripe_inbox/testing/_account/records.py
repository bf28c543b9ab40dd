"""The account's objects, ids and events, and its prices and customers."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime, timedelta
from itertools import count
from threading import RLock
from typing import Any, Literal

from stripe_inbox._core.clock import Clock, SystemClock
from stripe_inbox._core.event_types import matches
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import _builders as build
from stripe_inbox.testing._stripe_objects import Json, collection_of

ObjectOrId = Mapping[str, Any] | str | None
"""An object or its id. None stands for the latest one that the step can act on."""

Metadata = Mapping[str, str | int] | None

_LARGEST_AMOUNT = 99_999_999  # Stripe takes eight digits


class FakeRecords:
    def __init__(self, clock: Clock | None) -> None:
        self._clock = clock
        self._objects: dict[tuple[str | None, str], dict[str, Json]] = defaultdict(dict)
        self._lock = RLock()
        self._serials = count(1)
        self._id_tag = "sim"
        self._livemode = False
        self._customers_by_owner: dict[str, str] = {}
        self._unsent: list[Json] = []
        self._send: Callable[[Json], object] = lambda event: None
        self._wait_until: Callable[[datetime], object] | None = None
        self._ahead = timedelta()  # of the wall clock, which cannot be moved

    def add(self, obj: Mapping[str, Any], account: str | None = None) -> Json:
        """Make this the latest state of an object, or add an event to the event list.

        Args:
            obj: A Stripe object or event, with its `id` and `object`. No webhook is sent for it.
            account: The connected account that holds it. By default, the fake's own.
        """
        stored: Json = json.loads(json.dumps(dict(obj)))
        collection, object_id = _address(stored)
        with self._lock:
            self._objects[account, collection][object_id] = stored
        return deepcopy(stored)

    def delete(self, obj: Mapping[str, Any], account: str | None = None) -> None:
        """Delete an object. As at Stripe, a customer leaves a stub, and the rest leave a 404.

        Args:
            obj: The object, with its `id` and `object`.
            account: The connected account that holds it. By default, the fake's own.
        """
        collection, object_id = _address(obj)
        with self._lock:
            self._objects[account, collection].pop(object_id, None)
            if obj["object"] == "customer":
                self.add({"id": object_id, "object": "customer", "deleted": True}, account)

    def get(self, obj: Mapping[str, Any] | str) -> Json:
        """An object as it is now, by its id or by an earlier copy of it."""
        object_id = obj if isinstance(obj, str) else obj["id"]
        with self._lock:
            for (account, _), objects in self._objects.items():
                if account is None and object_id in objects:
                    return deepcopy(objects[object_id])
        raise ConfigurationError(
            f"The fake Stripe has no {object_id!r}. Use an id that one of its steps gave."
        )

    def price(
        self,
        lookup_key: str,
        amount: int | None,
        *,
        interval: Literal["month", "year"] | None = None,
        currency: str = "usd",
        metadata: Metadata = None,
        product: str | None = None,
        product_metadata: Metadata = None,
        id: str | None = None,
    ) -> Json:
        """Make a price, and its product if that is new. Returns the price.

        Args:
            lookup_key: The name that `buy` and `subscribe` take. One that is in use moves to the
                new price, and subscribers stay on the old one.
            amount: The cost of one unit in the currency's smallest unit, or None to let the
                customer choose.
            interval: How often it is billed. Without one, it is a one-time price.
            currency: Its three-letter currency code.
            metadata: The price's metadata.
            product: Its product's id. By default `prod_` and the lookup key.
            product_metadata: The product's metadata.
            id: Its id. By default `price_` and the lookup key, if that is free.
        """
        require_choice("interval", interval, (None, "month", "year"))
        if amount is not None or interval:
            require_number("A price's amount", amount, least=0)
        if id and self._has("price", id):
            raise ConfigurationError(f"The price {id} exists, and cannot change. Use another id.")
        with self._step():
            for old in self._all("price", lookup_key=lookup_key):
                self._update(old, "price.updated", lookup_key=None)
                product = product or old["product"]
            product = product or f"prod_{lookup_key}"
            if not self._has("product", product):
                about = {"name": lookup_key, "active": True, "metadata": as_text(product_metadata)}
                self._create(self._new("product", product) | about, "product.created")
            elif product_metadata:
                changed = as_text(product_metadata)
                self._update(self.get(product), "product.updated", metadata=changed)
            id = id or f"price_{lookup_key}"
            recurring = {"interval": interval, "interval_count": 1, "usage_type": "licensed"}
            chosen = dict.fromkeys(("minimum", "maximum", "preset"))
            price = self._new("price", self._id("price") if self._has("price", id) else id) | {
                "active": True,
                "billing_scheme": "per_unit",
                "currency": currency.lower(),
                "custom_unit_amount": chosen if amount is None else None,
                "lookup_key": lookup_key,
                "metadata": as_text(metadata),
                "nickname": None,
                "product": product,
                "recurring": recurring if interval else None,
                "tiers_mode": None,
                "transform_quantity": None,
                "type": "recurring" if interval else "one_time",
                "unit_amount": amount,
                "unit_amount_decimal": None if amount is None else str(amount),
            }
            return self._create(price, "price.created")

    def customer(self, id: str | None = None, *, metadata: Metadata = None) -> Json:
        """Make a customer, or set the metadata of one that exists.

        Args:
            id: The customer's id. By default, a new one.
            metadata: The customer's whole metadata.
        """
        with self._step():
            customer = self.get(self._customer_id(id or self._id("cus"), None))
            return self._update(customer, "customer.updated", metadata=as_text(metadata))

    @contextmanager
    def losing_webhooks(self, *types: str) -> Iterator[list[Json]]:
        """Inside the block, events of these types, or of all, are listed but not delivered.

        It gives a list that fills with the lost events, so that a test can deliver them late.

        Args:
            *types: Event types, or patterns such as `"invoice.*"`.
        """
        lost: list[Json] = []
        send = self._send

        def lose_or_send(event: Json) -> None:
            is_lost = matches(types or ["*"], event["type"])
            (lost.append if is_lost else send)(event)

        self._send = lose_or_send
        try:
            yield lost
        finally:
            self._send = send

    def _connect(
        self,
        send: Callable[[Json], object],
        *,
        wait_until: Callable[[datetime], object] | None = None,
        livemode: bool = False,
        id_tag: str = "sim",
    ) -> None:
        """Give the account an inbox: where its events go, and what runs while time passes."""
        self._send, self._wait_until = send, wait_until
        self._livemode, self._id_tag = livemode, id_tag

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Lock the account for one step, then send its events once handlers can read the API."""
        with self._lock:
            try:
                yield
            finally:
                events, self._unsent = self._unsent, []
        for event in events:
            self._send(event)

    def _emit(self, type: str, subject: Json, previous: Json | None = None) -> None:
        about = {"id": self._id("evt"), "created": self._stamp(), "livemode": self._livemode}
        self._unsent.append(self.add(build.event(type, subject, previous=previous, **about)))

    def _create(self, subject: Json, *types: str) -> Json:
        stored = self.add(subject)
        for type in types:
            self._emit(type, stored)
        return stored

    def _update(self, subject: Json, /, *types: str, **changes: Any) -> Json:
        """Change an object's latest state. An `updated` event is sent only for a real change."""
        before = self.get(subject)
        previous = {name: before.get(name) for name in changes if before.get(name) != changes[name]}
        after = self.add(before | changes)
        for type in types:
            if not type.endswith(".updated"):
                self._emit(type, after)
            elif previous:
                self._emit(type, after, previous)
        return after

    def _new(self, kind: str, id: str, metadata: Metadata = None) -> Json:
        common = {"id": id, "object": kind, "created": self._stamp(), "livemode": self._livemode}
        return common | {"metadata": as_text(metadata)}

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self._id_tag}{next(self._serials):05}"

    def _has(self, kind: str, id: str) -> bool:
        return id in self._objects[None, collection_of(kind)]

    def _all(self, kind: str, **fields: Any) -> list[Json]:
        """The objects of a kind that have these values, oldest first."""
        with self._lock:
            stored = self._objects[None, collection_of(kind)].values()
            return [deepcopy(o) for o in stored if all(o.get(n) == v for n, v in fields.items())]

    def _price(self, price: Mapping[str, Any] | str) -> Json:
        if not isinstance(price, str) or self._has("price", price):
            return self.get(price)
        if found := self._all("price", lookup_key=price):
            return found[-1]
        known = ", ".join(each.get("lookup_key") or each["id"] for each in self._all("price"))
        raise ConfigurationError(
            f"The fake Stripe has no price {price!r}. Make it first, as in "
            f"stripe.price({price!r}, 1000). It has: {known or 'none'}."
        )

    def _customer_id(self, customer: ObjectOrId, owner: str | int | None) -> str:
        """The customer, made on first use. By default each owner has one, and no owner `cus_1`."""
        id: str | None = customer["id"] if isinstance(customer, Mapping) else customer
        if owner is not None:
            usual = self._customers_by_owner.setdefault(str(owner), id or self._id("cus"))
            id = id or usual
        id = id or "cus_1"
        if not self._has("customer", id):
            about = {"balance": 0, "email": "customer@example.com", "test_clock": None}
            self._create(self._new("customer", id) | about, "customer.created")
        return id

    def _stamp(self) -> int:
        """The time for `created` and the like, which the inbox holds against its own clock."""
        return int((self._clock or SystemClock()).now().timestamp())

    def _billing_time(self) -> int:
        """The time for billing periods. It is `_stamp()` unless that is the wall clock's."""
        return self._stamp() + int(self._ahead.total_seconds())

    def _skip_to(self, moment: datetime) -> None:
        seconds = max(0, moment.timestamp() - self._billing_time())
        if self._wait_until:
            self._wait_until(moment)
        elif self._clock:
            self._clock.sleep(seconds)
        else:
            self._ahead += timedelta(seconds=seconds)


def as_text(metadata: Metadata) -> dict[str, str]:
    """Turn every value of the metadata into a string, as Stripe does."""
    return {name: str(value) for name, value in (metadata or {}).items()}


def require_number(what: str, value: object, *, least: int = 1, most: int = _LARGEST_AMOUNT) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ConfigurationError(
            f"{what} must be a whole number from {least} to {most}, not {value!r}."
        )
    return value


def require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ConfigurationError(f"{name} is one of {list(choices)}, not {value!r}.")


def _address(obj: Mapping[str, Any]) -> tuple[str, str]:
    kind, object_id = obj.get("object"), obj.get("id")
    if not isinstance(kind, str) or not isinstance(object_id, str):
        raise ConfigurationError(
            'A Stripe object needs an "id" and an "object", as in '
            '{"id": "cus_1", "object": "customer"}.'
        )
    return collection_of(kind), object_id
