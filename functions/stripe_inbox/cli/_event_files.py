"""Events as people have them: saved, pasted, one to a line, or in a page of Stripe's list."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from stripe_inbox._core.envelope import Envelope, dig, id_of
from stripe_inbox.cli._samples import Document, event_around
from stripe_inbox.errors import NotAnEventError, StripeInboxError


def decode(content: bytes, source: str) -> str:
    """Decode a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise StripeInboxError(
            f"{source} is not UTF-8 or UTF-16 text (see byte {error.start}). Save it as UTF-8."
        ) from None


# A browser's copy can indent with no-break spaces. Inside a string they are data, and stay.
# The closing quote is optional: if a match could fail, each later quote would scan the rest again.
_STRING_OR_ODD_SPACE = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[\u00a0\u200b\u2028\u2029\ufeff]')
_NOT_SPACE = re.compile(r"\S")
_LISTEN_LOG = re.compile(r'^[^"\n]{0,60}(-->|<--|Ready! You)', re.MULTILINE)
_EVENT_OBJECTS = ("event", "v2.core.event")


def read_events(files: Iterable[tuple[str, bytes]], event_type: str | None = None) -> list[bytes]:
    """Return the request body of each event in the files, in the order to send them.

    `event_type` makes a whole event of an item that is only an event's data.
    """
    bodies: list[bytes] = []
    states: dict[str | None, dict[int, Document]] = defaultdict(dict)  # by object, then by place
    for source, content in files:
        for number, (event, written) in enumerate(_items(content, source), 1):
            place = f"Item {number} of {source}"
            if (data := _bare_data(event)) is None:
                bodies.append(_checked(written or json.dumps(event).encode(), place))
            elif event_type is None:
                raise NotAnEventError(
                    f"{place} is an event's data, without its id and type. Name the type, as in "
                    "--type invoice.paid."
                )
            else:
                states[id_of(data["object"])][len(bodies)] = data
                bodies.append(b"")
    now = int(time.time())
    for history in states.values():
        events = _events_of(list(history.values()), str(event_type), now)
        for index, event in zip(history, events, strict=True):
            bodies[index] = _checked(json.dumps(event).encode(), "What --type makes")
    return bodies


def _checked(body: bytes, place: str) -> bytes:
    try:
        Envelope.parse(body)
    except NotAnEventError:
        raise NotAnEventError(
            f"{place} is not a Stripe event: it needs a string `id` and `type`."
        ) from None
    return body


def _items(content: bytes, source: str) -> list[tuple[Any, bytes | None]]:
    """Return each event in the file, with its own text unless it came inside a list or envelope.

    That text is what is sent, so that the stored payload equals the file.
    """
    text = _STRING_OR_ODD_SPACE.sub(lambda match: match[1] or " ", decode(content, source))
    documents = list(_documents(text, source))
    items = [
        (item, (original if documents[1:2] else text).encode() if item is document else None)
        for document, original in documents
        for item in map(_unwrapped, _members(document))
    ]
    if not items:
        raise NotAnEventError(f"{source} holds no events. Give it an event as JSON.")
    return items


def _documents(text: str, source: str) -> Iterator[tuple[Any, str]]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise _not_json(text, source, error) from None
        except (RecursionError, ValueError):
            raise NotAnEventError(f"{source} is nested too deeply, or has a huge number.") from None
        if isinstance(document, str) and document.startswith("{"):
            raise _escaped(source)
        yield document, text[start.start() : end]


def _not_json(text: str, source: str, error: json.JSONDecodeError) -> NotAnEventError:
    if _LISTEN_LOG.search(text):
        return NotAnEventError(
            f"{source} is the log of `stripe listen`, which names events but does not hold them. "
            "Run `stripe listen --forward-to` with the inbox's URL, or for one event "
            "`stripe events retrieve evt_123 | stripe-inbox send -`."
        )
    if text.startswith('\\"', error.pos):
        return _escaped(source)
    return NotAnEventError(
        f"{source} is not JSON at line {error.lineno}, column {error.colno} ({error.msg}). "
        "Copy the whole event again, with straight quotes."
    )


def _escaped(source: str) -> NotAnEventError:
    return NotAnEventError(
        f"{source} holds JSON with its quotes escaped, as a log shows it. Copy the event from "
        "Stripe, or print the log's field with `jq -r`."
    )


def _members(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and "id" not in document:
        page = document.get("data")
        if isinstance(page, list):
            return page[::-1]  # Stripe lists the newest first
    return [document]


def _unwrapped(item: Any) -> Any:
    """Take an event out of its EventBridge or Event Grid envelope, if it has one.

    An envelope's id is the bus's own. Stored under that id, the event would have a twin.
    """
    if dig(item, "detail-type"):  # EventBridge
        return item.get("detail")
    if dig(item, "specversion") or dig(item, "data", "object") in _EVENT_OBJECTS:  # Event Grid
        return item.get("data")
    return item


def _bare_data(item: Any) -> Document | None:
    """Return the item as an event's `data` if it is not a whole event, and otherwise None.

    The Dashboard's "Event data" panel copies `data` alone, and other pages a bare object.
    """
    kind = dig(item, "object")
    if isinstance(kind, dict) and "id" not in item:
        return dict(item)
    if isinstance(kind, str) and kind not in _EVENT_OBJECTS and "data" not in item:
        return {"object": item}
    return None


def _events_of(states: list[Document], event_type: str, now: int) -> Iterator[Document]:
    """Make an event of each of one object's states, a second apart and ending now.

    None is dated in the future, so that no event that is sent later looks older.
    """
    returns: dict[str, int] = {}
    previous = None
    for created, data in enumerate(states, now - len(states) + 1):
        # The same paste gets the same ids, so sending it twice is a redelivery. But the second A
        # of A, B, A is news.
        state = json.dumps([event_type, data], sort_keys=True)
        returns[state] = returns.get(state, -1) + (state != previous)
        digest = sha256(f"{state}{returns[state] or ''}".encode()).hexdigest()
        previous = state
        yield event_around(event_type, data) | {"id": f"evt_{digest[:24]}", "created": created}
