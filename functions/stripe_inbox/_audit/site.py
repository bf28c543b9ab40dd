"""The audit page: what each view reads and shows, and the headers that must go with it."""

import re
import shlex
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stripe_inbox._audit.chart import chart_of
from stripe_inbox._audit.payments import PaymentsPage
from stripe_inbox._core.clock import from_millis, timestamp
from stripe_inbox._core.money import money
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.overview import by_kind, read_overview
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox._inbox.search import (
    OPEN,
    PARAMETERS,
    STATES,
    InboxSearch,
    InvalidQueryError,
    Query,
    could_be_id,
)
from stripe_inbox._inbox.views import redacted
from stripe_inbox._oncall.statements import StatementReader
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._oncall.timeline import Timeline, state_name, why_dead

_SURVIVES_IN_A_PATH = re.compile(r"[A-Za-z0-9_-]+")
_ABOUT_ONE = {"object", "customer", "owner"}  # filters whose list comes with statements
_LONGEST_STORY = 50  # a subscription may have hundreds of events


@dataclass(frozen=True)
class Urls:
    events: str  # the way to /events from the page that is being served
    from_list: str = ""  # the query of the list that the reader came from, which a row's link keeps

    @classmethod
    def seen_from(cls, depth: int) -> "Urls":
        return cls("../" * depth + "events")

    def search(self, /, **parameters: str | None) -> str:
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self.events}?{query}" if query else self.events

    def payments(self, /, **parameters: str | None) -> str:
        return Urls(self.events.removesuffix("events") + "payments").search(**parameters)

    def row(self, row_id: str) -> str:
        # Browsers and gateways rewrite a path that holds ".." or "/", however it is escaped.
        if _SURVIVES_IN_A_PATH.fullmatch(row_id):
            return replace(self, events=f"{self.events}/{row_id}").search(list=self.from_list)
        return self.search(q=row_id, list=self.from_list)

    def back(self) -> str:
        """The list that the reader came from."""
        return self.search(**dict(parse_qsl(self.from_list)))


_STYLE = "".join(
    (files("stripe_inbox._audit") / "templates" / name).read_text(encoding="utf-8")
    for name in ("style.css", "payments.css")
)
_POLICY = (
    "default-src 'none'",
    f"style-src 'sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}'",
    "img-src data:",  # the tab's icon
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
PAGE_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-frame-options": "DENY",
    "x-robots-tag": "noindex",
}

_TEMPLATES = Environment(
    loader=PackageLoader("stripe_inbox._audit"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["style"] = Markup(_STYLE)
_TEMPLATES.filters.update(
    by_kind=by_kind,
    chart=chart_of,
    timestamp=timestamp,
    number="{:,}".format,
    money=money,
    signed="{:+,}".format,
    state_name=state_name,
    time=from_millis,
    why_dead=why_dead,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


@dataclass(frozen=True)
class Site:
    search: InboxSearch
    control: Control
    links: Urls
    now: datetime

    def listing(self, parameters: Mapping[str, str], patience: timedelta) -> str:
        """The list, narrowed by the JSON list's filters and by `q`, which takes any id or type."""
        # Mail and chat add parameters of their own to a link.
        texts = {name: parameters.get(name, "").strip() for name in ("q", *PARAMETERS)}
        texts |= {name: self.search.as_meant(parameters.get(name, "")) for name in ("q", "owner")}
        given = {name: text for name, text in texts.items() if text}
        filters = dict(given)
        subject, found_as = filters.pop("q", ""), None
        if subject:
            if row := self.search.find(parameters["q"]) or self.search.find(subject):
                return self.detail(row)
            found_as = self._filter_for(subject)
            given.pop(found_as, None)
            filters.pop(found_as, None)
            if found_as == "type":
                filters["type"] = subject
        query = Query.parse(self.now, **filters)
        if found_as in (None, "type"):
            page = self.search.page(query, patience)
        else:
            page = self._subjects.page(subject, str(found_as), query, patience)
        named = (subject, query.object_id or "", query.customer or "")
        unsent = self.search.dead_messages_of(page.rows) if query.kind is Kind.EVENT else []
        is_about_one = found_as not in (None, "type") or given.keys() & _ABOUT_ONE
        listed = replace(self, links=replace(self.links, from_list=urlencode(given)))
        return listed._render(
            "list.html",
            given=given,
            query=query,
            found_as=found_as,
            rows=[redacted(row) for row in self._ledgers.in_stripes_order(page.rows)],
            unsent=[redacted(message) for message in unsent],
            statements=self._ledgers.statements_for(page.rows) if is_about_one else [],
            cursor=page.cursor,
            other_kind_has_some=not page.rows and self._other_kind_has_some(query),
            overview=None if given else read_overview(self.search.reader, self.control, self.now),
            payments=None if given else self._payments,
            findings=self._payments.about(*named) if any(named) else [],
            paused=self.control.pauses().since is not None,
            states=STATES,
        )

    def detail(self, row: Row) -> str:
        is_event = row.kind is Kind.EVENT
        messages = self.search.messages_of(row.id)[::-1] if is_event else []
        story = self._subjects.payment_of(row.object_id) if is_event and row.object_id else []
        restated, *latest = self._ledgers.in_stripes_order([row, *story[-_LONGEST_STORY:]])
        return self._render(
            "detail.html",
            timeline=Timeline(redacted(restated), [redacted(message) for message in messages]),
            story=[redacted(each) for each in latest],
            left_out=len(story[:-_LONGEST_STORY]),
            statements=self._ledgers.statements_for([row]),
            twins=self._subjects.twins_of(row),
            command=self._command,
            paused=row.state.is_open and self.control.pauses().since is not None,
        )

    def payments(self, parameters: Mapping[str, str]) -> str:
        paused = self.control.pauses().since is not None
        return self._render("payments.html", paused=paused, **self._payments.values(parameters))

    def error(self, status: int, message: str) -> str:
        """The error page. It says nothing of the inbox, as its reader may not have signed in."""
        return render("error.html", links=self.links, status=HTTPStatus(status), message=message)

    def _other_kind_has_some(self, query: Query) -> bool:
        """An empty Dead tab must not say that nothing is dead while a message is, or an event."""
        if query.state not in (OPEN, State.DEAD):
            return False
        other = Kind.EVENT if query.kind is Kind.MESSAGE else Kind.MESSAGE
        return any(self.search.rows(Query(kind=other, state=query.state, limit=1)))

    def _filter_for(self, subject: str) -> str:
        kind = self._subjects.found_as(subject)
        if kind is None and not could_be_id(subject):
            raise InvalidQueryError("That cannot be an id or a type. Search for one at a time.")
        return kind or "type"

    @property
    def _payments(self) -> PaymentsPage:
        return PaymentsPage.read(self.control, self.now, self._command)

    @property
    def _subjects(self) -> Subjects:
        return Subjects(self.search, Links(self.control))

    @property
    def _ledgers(self) -> StatementReader:
        return StatementReader(self._subjects)

    def _command(self, *words: str) -> str:
        """A command line that reaches this inbox when it is pasted into any shell."""
        stack, _, inbox = self.control.settings.name.partition("/")
        address = ("--stack", stack, *(("--inbox", inbox) if inbox else ()))
        return shlex.join(("stripe-inbox", *words, *address))

    def _render(self, template: str, **values: Any) -> str:
        settings = self.control.settings
        inbox = {"name": settings.name, "livemode": settings.livemode}
        return render(template, links=self.links, now=self.now, inbox=inbox, **values)
