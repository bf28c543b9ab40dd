"""Events as people have them: saved, pasted, one to a line, or in a page of Stripe's list."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from stripe_inbox._core.envelope import Envelope
from stripe_inbox.cli._samples import event_around
from stripe_inbox.errors import NotAnEventError, StripeInboxError


def decode(content: bytes, source: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise StripeInboxError(
            f"{source} is not UTF-8 or UTF-16 text (see byte {error.start}). Save it as UTF-8."
        ) from None


# A browser's copy can indent with no-break spaces. Inside a string they are data, and stay.
_STRING_OR_ODD_SPACE = re.compile(r'("(?:[^"\\]|\\.)*+")|[\u00a0\u200b\u2028\u2029\ufeff]')
_NOT_SPACE = re.compile(r"\S")
_EVENT_OBJECTS = ("event", "v2.core.event")


def read_events(content: bytes, source: str, event_type: str | None = None) -> list[bytes]:
    """Request bodies, in sending order. `event_type` completes what is only an event's data."""
    text = _STRING_OR_ODD_SPACE.sub(lambda match: match[1] or " ", decode(content, source))
    bodies: list[bytes] = []
    documents = list(_documents(text, source))
    for document, original in documents:
        for member in _members(document):
            place = f"Item {len(bodies) + 1} of {source}"
            event = _as_event(member, place, event_type)
            if event is document:  # sent as written, so that the stored payload equals the file
                body = (text if len(documents) == 1 else original).encode()
            else:
                body = json.dumps(event).encode()
            try:
                Envelope.parse(body)
            except NotAnEventError:
                raise NotAnEventError(
                    f"{place} is not a Stripe event: it needs a string `id` and `type`."
                ) from None
            bodies.append(body)
    if not bodies:
        raise NotAnEventError(f"{source} holds no events. Give it an event as JSON.")
    return bodies


def _documents(text: str, source: str) -> Iterator[tuple[Any, str]]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise NotAnEventError(
                f"{source} is not JSON at line {error.lineno}, column {error.colno} "
                f"({error.msg}). Copy the whole event again, with straight quotes."
            ) from None
        except (RecursionError, ValueError):
            raise NotAnEventError(f"{source} is nested too deeply, or has a huge number.") from None
        yield document, text[start.start() : end]


def _members(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and "id" not in document:
        page = document.get("data")
        if isinstance(page, list):
            return page[::-1]  # Stripe lists the newest first
    return [document]


def _as_event(document: Any, place: str, event_type: str | None) -> Any:
    """The Dashboard's "Event data" panel copies `data` alone, and other pages a bare object."""
    kind = document.get("object") if isinstance(document, dict) else None
    if isinstance(kind, dict) and "id" not in document:
        data = document
    elif isinstance(kind, str) and kind not in _EVENT_OBJECTS and "data" not in document:
        data = {"object": document}
    else:
        return document
    if event_type is None:
        raise NotAnEventError(
            f"{place} is an event's data, without its id and type. Name the type, as in "
            "--type invoice.paid."
        )
    # The same paste gets the same id, so sending it twice is a redelivery.
    digest = sha256(json.dumps([event_type, data], sort_keys=True).encode()).hexdigest()
    return event_around(event_type, data) | {"id": f"evt_{digest[:24]}"}
