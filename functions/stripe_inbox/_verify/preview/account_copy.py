"""A temporary copy of a Stripe account's payments, made from its lists.

The consumer follows a payment's links with a request for each. Here the same code gets its answers
from the copy, so a hundred payments cost one request for each list.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from stripe_inbox._clients.stripe import Json, Pages
from stripe_inbox._clients.stripe_reads import Answers, StripeReads, path_of
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import dig, id_of, integer, objects_in
from stripe_inbox._payments.objects import CHARGE, INTENT, INVOICE, SESSION
from stripe_inbox.billing._prices import credited_by
from stripe_inbox.errors import ObjectDeletedError, StripeInboxError, StripeRequestError

_SESSIONS, _INVOICES = "/v1/checkout/sessions", "/v1/invoices"
_INVOICE_PAYMENTS = "/v1/invoice_payments"
_CREDITS, _CREDITED_BY = "credits", "credited by"  # between invoices, by a proration
_PAGE = 100
_LIST_ARGUMENTS: dict[str, Json] = {
    _SESSIONS: {"status": "complete", "expand": ["data.line_items"]},
    "/v1/refunds": {"expand": ["data.charge"]},
    "/v1/disputes": {"expand": ["data.charge"]},
    "/v1/subscriptions": {"status": "all"},
}
# Only some apps need these, so they are not listed until one is asked for.
_LISTED_ON_DEMAND = ("/v1/subscriptions", "/v1/customers", "/v1/payment_intents", "/v1/charges")


class AccountCopy:
    """Stripe's objects in a temporary SQLite database, indexed by the links between them."""

    def __init__(self, database: sqlite3.Connection, pages: Pages) -> None:
        self.pages, self._database = pages, database
        self.read_at = int(pages.clock.now().timestamp())
        self._is_whole = True
        self._unlisted = {path: self._list(path) for path in _LISTED_ON_DEMAND}
        self._refusals: dict[str, StripeRequestError] = {}  # by list
        database.executescript("""
            CREATE TABLE answers (request PRIMARY KEY, body);
            CREATE TABLE listed (list, created, path, PRIMARY KEY (list, created, path))
                WITHOUT ROWID;
            CREATE TABLE links (relation, id, created, path,
                PRIMARY KEY (relation, id, created, path)) WITHOUT ROWID;
        """)

    def fill(
        self,
        wanted: Collection[facts.Fact],
        since: datetime,
        reach: timedelta,
        advance: Callable[[str, float], None],
    ) -> None:
        """Copy all that bears on the payments made since then, up to now, as refunds come later."""
        lists = [_INVOICE_PAYMENTS, *(str(each.path) for each in wanted if each.path != _INVOICES)]
        lists = [_INVOICES, *dict.fromkeys(lists)]

        def copy(path: str, start: int, end: int | None = None, **filters: str) -> None:
            created = ({"gte": start} if start > 0 else {}) | ({"lt": end} if end else {})
            name = path.rpartition("/")[2].replace("_", " ")
            for count, found in enumerate(self._list(path, created=created or None, **filters), 1):
                self._index(path, found)
                advance(f"Reading {name}: {count:,}", lists.index(path) / len(lists))

        start = int(since.timestamp() - reach.total_seconds())
        copy(_INVOICES, start, status="paid")
        while start > 0 and (earlier := self._oldest_credited(since)) < start:
            copy(_INVOICES, earlier, start, status="paid")
            start = earlier
        start -= int(facts.CHECKOUT_PAID.lag.total_seconds())  # a session precedes its invoice
        self._is_whole = start <= 0
        for path in lists[1:]:
            copy(path, start)

    def listed(self, path: str) -> Iterator[Json]:
        """The objects of one of Stripe's lists, oldest first."""
        query = "SELECT path FROM listed WHERE list = ? ORDER BY created"
        return (self._object(each) for (each,) in self._database.execute(query, (path,)))

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM listed").fetchone()[0])

    def is_credited(self, invoice: str) -> bool:
        """Whether another invoice gives back unused time of this one."""
        return bool(self._linked(_CREDITED_BY, invoice, 1))

    def has_credits(self, invoice: str) -> bool:
        """Whether this invoice gives back unused time of another."""
        return bool(self._linked(_CREDITS, invoice, 1))

    def find(self, path: str) -> Json | None:
        """The object at this path, or None if its list does not have it.

        For a kind that is listed on demand, each miss reads one more page and then the object. That
        costs at most twice the cheaper of reading the whole list and reading each object.
        """
        if found := self._object(path):
            return found
        collection = path.rpartition("/")[0]
        if collection in self._refusals:
            raise self._refusals[collection].with_traceback(None)
        if collection not in self._unlisted:
            return None
        try:
            page = list(islice(self._unlisted[collection], _PAGE))
        except StripeInboxError as error:
            self._unlisted[collection] = self._list(collection)  # the failure ended the listing
            if isinstance(error, StripeRequestError):
                self._refusals[collection] = error
            raise
        if (found := self._object(path)) or len(page) < _PAGE:
            return found or None
        with suppress(ObjectDeletedError):
            return self._keep(self.pages.patiently(lambda: self.pages.stripe.get(path)))
        return None

    def answers(self) -> Answers:
        """A cache for one event's `StripeReads`, which answers from this copy where it can."""
        return _CopiedAnswers(self)

    def reads(self) -> StripeReads:
        return StripeReads(self.pages.stripe, answers=self.answers())

    def answer(self, request: str) -> str | None:
        """What Stripe would say to a request of `StripeReads`, if the copy can tell."""
        if stored := self._stored(request):
            return stored
        path, brace, rest = request.partition("{")
        filters = json.loads(brace + rest)
        found = self._search(path, filters) if filters else self.find(path)
        return None if found is None else json.dumps(found)

    def store(self, request: str, body: str) -> None:
        packed = zlib.compress(body.encode(), 1)
        self._database.execute("REPLACE INTO answers VALUES (?, ?)", (request, packed))

    def _stored(self, request: str) -> str | None:
        query = "SELECT body FROM answers WHERE request = ?"
        row = self._database.execute(query, (request,)).fetchone()
        return zlib.decompress(row[0]).decode() if row else None

    def _object(self, path: str) -> Json:
        return dict(json.loads(self._stored(path + "{}") or "{}"))

    def _list(self, path: str, **filters: Any) -> Iterator[Json]:
        arguments = _LIST_ARGUMENTS.get(path, {}) | filters
        return map(self._keep, self.pages.all(path, **arguments))

    def _keep(self, found: Json) -> Json:
        """Store the object as its event would hold it, so that `worth=` sees no more than that."""
        path = path_of(found["object"], found["id"])
        if isinstance(charge := found.get(CHARGE), dict):
            found[CHARGE] = self._keep(charge)["id"]
        items = found.pop("line_items", None) if found["object"] == SESSION else None
        if items and not items.get("has_more"):
            self.store(path + "/line_items{}", json.dumps(objects_in(items)))
        self.store(path + "{}", json.dumps(found))
        return found

    def _index(self, collection: str, found: Json) -> None:
        path, created = path_of(found["object"], found["id"]), integer(found.get("created")) or 0

        def link(relation: str, linked: object, to: str = path) -> None:
            if linked_id := id_of(linked):
                row = (relation, linked_id, created, to)
                self._database.execute("REPLACE INTO links VALUES (?, ?, ?, ?)", row)

        if collection == _INVOICE_PAYMENTS:
            link(f"{collection} {INTENT}", dig(found, "payment", INTENT))
            link(f"{collection} {INVOICE}", found.get(INVOICE))
            return
        self._database.execute("REPLACE INTO listed VALUES (?, ?, ?)", (collection, created, path))
        if collection == _SESSIONS:
            for name in (INTENT, "subscription", "customer"):
                link(f"{collection} {name}", found.get(name))
        elif collection == _INVOICES:
            for credited in {credited_by(line)[0] for line in self._lines(path, found)}:
                if credited and credited != found["id"]:
                    link(_CREDITED_BY, credited)
                    link(_CREDITS, found["id"], path_of(INVOICE, credited))

    def _lines(self, path: str, invoice: Json) -> list[Json]:
        if dig(invoice, "lines", "has_more"):
            return self.pages.patiently(lambda: self.reads().parts(f"{path}/lines"))
        return objects_in(invoice.get("lines"))

    def _read(self, path: str) -> Json:
        return self.pages.patiently(lambda: self.reads().get(path))

    def _linked(self, relation: str, linked_id: str, most: int = -1) -> list[str]:
        query = "SELECT path FROM links WHERE relation = ? AND id = ? ORDER BY created DESC LIMIT ?"
        return [path for (path,) in self._database.execute(query, (relation, linked_id, most))]

    def _search(self, path: str, filters: Json) -> list[Json] | None:
        most, status = filters.pop("limit", _PAGE), filters.pop("status", None)
        filters.pop("expand", None)  # an object that is not expanded is looked up by its id
        if path == _INVOICE_PAYMENTS and "payment" in filters:
            filters = {INTENT: filters["payment"][INTENT]}
        is_copied = path == _INVOICE_PAYMENTS or (path == _SESSIONS and status != "open")
        if not is_copied or len(filters) != 1:
            return None
        [(name, linked_id)] = filters.items()
        found = map(self._object, self._linked(f"{path} {name}", linked_id, most))
        matching = [each for each in found if status in (None, each.get("status"))]
        # The session that began a subscription may be years older than the span.
        return matching if matching or self._is_whole or name != "subscription" else None

    def _oldest_credited(self, since: datetime) -> int:
        """When the oldest invoice was made that prorations link to those paid since then."""
        oldest, seen = self.read_at, set[str]()
        query = "SELECT DISTINCT id FROM links WHERE relation = ?"
        for (invoice,) in self._database.execute(query, (_CREDITS,)).fetchall():
            if facts.INVOICE_PAID.time(self._object(path_of(INVOICE, invoice))) < since.timestamp():
                continue
            waiting = self._linked(_CREDITS, invoice)
            while waiting:
                if (path := waiting.pop()) not in seen:
                    seen.add(path)
                    with suppress(ObjectDeletedError):
                        found = self._read(path)
                        oldest = min(oldest, integer(found.get("created")) or oldest)
                        waiting += self._linked(_CREDITS, found["id"])
        return oldest


class _CopiedAnswers(Answers):
    """Answers a request from the copy if it can, and adds to the copy what Stripe had to answer."""

    def __init__(self, account: AccountCopy) -> None:
        self._account = account

    def __contains__(self, request: object) -> bool:
        if not super().__contains__(request) and (body := self._account.answer(str(request))):
            super().__setitem__(str(request), body)
        return super().__contains__(request)

    def __setitem__(self, request: str, answer: str | StripeInboxError) -> None:
        super().__setitem__(request, answer)
        if isinstance(answer, str):
            self._account.store(request, answer)
