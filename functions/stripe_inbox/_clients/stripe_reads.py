"""Reading Stripe's objects, each at most once.

Stripe's rate limit is shared with the user's own app. In one attempt, `owner=`, `worth=`, each
operation and the filing may all want the same object, so they share the answer.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from stripe_inbox._clients.stripe import Json, StripeGateway, segment
from stripe_inbox._core.envelope import id_of
from stripe_inbox.errors import StripeInboxError

# By request: the answer as JSON text, so that each reader gets a copy, or else its error.
Answers = dict[str, str | StripeInboxError]


def path_of(kind: str, object_id: str) -> str:
    """Where an object of an ordinary kind is, such as `/v1/checkout/sessions/cs_1`."""
    return f"/v1/{kind.replace('.', '/')}s/{segment(object_id)}"


@dataclass(frozen=True)
class StripeReads:
    """Reads from one Stripe account. Those that share `answers` never repeat a request."""

    stripe: StripeGateway
    version: str | None = None
    """The API version of the event, which is the shape that the user's code expects."""
    answers: Answers = field(default_factory=dict)

    def fetch(self, kind: str, object_id: str, **parameters: Any) -> Json:
        return self.get(path_of(kind, object_id), **parameters)

    def get(self, path: str, **parameters: Any) -> Json:
        """One object, in the event's API version."""
        stripe = self.stripe.at_version(self.version)
        found: Json = self._once(path, parameters, lambda: stripe.get(path, **parameters))
        return found

    def parts(self, path: str) -> list[Json]:
        """Every part of an object, such as an invoice's lines, in the event's API version."""
        stripe = self.stripe.at_version(self.version)
        return list(self._once(path, {}, lambda: list(stripe.list(path))))

    def search(self, path: str, *, most: int = 100, **filters: Any) -> list[Json]:
        """The newest objects of a list, in our own API version: an older one may lack a filter."""

        def read() -> list[Json]:
            return list(islice(self.stripe.list(path, limit=most, **filters), most))

        return [self.remember(each) for each in self._once(path, filters | {"limit": most}, read)]

    def remember(self, found: Json) -> Json:
        """Keep an object that came inside another answer, so that nobody fetches it again."""
        if object_id := id_of(found):
            request = _request(path_of(str(found.get("object")), object_id), {})
            self.answers.setdefault(request, json.dumps(found))
        return found

    def _once(self, path: str, parameters: Json, read: Callable[[], object]) -> Any:
        request = _request(path, parameters)
        if request not in self.answers:
            try:
                self.answers[request] = json.dumps(read())
            except StripeInboxError as error:
                self.answers[request] = error
        if isinstance(answer := self.answers[request], StripeInboxError):
            raise answer
        return json.loads(answer)


def _request(path: str, parameters: Json) -> str:
    return path + json.dumps(parameters, sort_keys=True)
