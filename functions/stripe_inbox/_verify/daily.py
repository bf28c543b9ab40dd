"""`verify` by the schedule: the last few days, once a day, for `fulfils=True` operations alone."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Self

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import OutOfTimeError
from stripe_inbox._core.clock import from_millis, timestamp, to_millis
from stripe_inbox._core.facts import FACTS, PURCHASES, Json
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox.control import Control
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import Listing, Place, Span, read
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import Scope, fulfilling, takes_bare_intents_only
from stripe_inbox._verify.verify import purchases_only, worth_reporting
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError, StripeUnavailableError

_EVERY = timedelta(hours=23, minutes=30)  # so that the hourly schedule never just misses it
_LOOKS_BACK = timedelta(days=3)
_LEFT_TO_WEBHOOKS = timedelta(hours=1)
_STALLED_AFTER = timedelta(days=2)
_FINDINGS_KEPT = 500  # in one item of 400 KB
_ITEM = "payments"
# Each has an attribute of its own, since version 0.2.0 fails on a text with fields that it lacks.
_STORED_APART = ("not_checked", "followed_since")


@dataclass
class Pass:
    """One reading of a span, over as many runs as it takes. Times are Unix milliseconds."""

    began: int
    since: int
    until: int
    operations: dict[str, list[str]]  # by fact
    place: list[Any] | None = None
    paid: int = 0
    done: int = 0
    skipped: int = 0
    not_kept: int = 0  # findings for which there was no room


@dataclass
class DailyCheck:
    """What the check has found so far. It holds no owner and no free text of the user's."""

    off: str | None = None  # why
    error: str | None = None  # of the last run, if that failed
    due_since: int | None = None  # when a pass became due that has yet to end
    current: Pass | None = None
    last: Pass | None = None
    findings: dict[str, Json] = field(default_factory=dict)  # by payment
    not_checked: dict[str, str] = field(default_factory=dict)  # kind of object -> why
    # By fact: when an operation that was already there began to take it, as after an upgrade.
    followed_since: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, control: Control) -> Self | None:
        if (item := control.read(_ITEM)) is None:
            return None
        stored = json.loads(item["text"])
        stored |= {name: json.loads(item[name]) for name in _STORED_APART if name in item}
        passes = {name: Pass(**stored[name]) for name in ("current", "last") if stored[name]}
        return cls(**stored | passes)

    def save(self, control: Control) -> None:
        stored = asdict(self)
        apart = {name: json.dumps(stored.pop(name)) for name in _STORED_APART}
        control.write(_ITEM, text=json.dumps(stored, separators=(",", ":")), **apart)

    @property
    def open_findings(self) -> list[Json]:
        return [each for each in self.findings.values() if each["state"] != PaymentState.PENDING]

    @property
    def need_a_person(self) -> int:
        return len(self.open_findings) + (self.last.not_kept if self.last else 0)

    def is_stalled(self, now: datetime) -> bool:
        return self.due_since is not None and now - from_millis(self.due_since) > _STALLED_AFTER

    def keep(self, finding: Finding) -> None:
        payment = finding.payment
        self.findings[payment.id] = {
            "fact": payment.fact.name,
            "id": payment.id,
            "aliases": payment.aliases,
            "amount": payment.amount,
            "currency": payment.currency,
            "at": to_millis(payment.at),
            "state": finding.state.value,
        }

    def rejudge(self, books: Books) -> list[Finding]:
        """A finding stays until it is mended or closed, or until no operation fulfils its kind."""
        scope = fulfilling(books.app)
        stored = (_payment(each) for each in self.findings.values())
        findings = Judge(books, scope).judge([each for each in stored if each.fact in scope])
        self.findings = {}
        for finding in findings:
            if not finding.state.is_settled:
                self.keep(finding)
        return [finding for finding in findings if finding.needs_a_person]

    def view(self) -> Json:
        last = self.last
        return {
            "off": self.off,
            "error": self.error,
            "since": last and timestamp(from_millis(last.since)),
            "until": last and timestamp(from_millis(last.until)),
            "paid": last and last.paid,
            "done": last and last.done,
            "skipped": last and last.skipped,
            "not_checked": self.not_checked,
            "need_a_person": self.need_a_person,
            "findings": [{"id": each["id"], "state": each["state"]} for each in self.open_findings],
        }


def _payment(stored: Json) -> StripePayment:
    fields = {name: stored[name] for name in ("id", "aliases", "amount", "currency")}
    return StripePayment(FACTS[stored["fact"]], at=from_millis(stored["at"]), **fields)


def check_payments(books: Books, telemetry: Telemetry) -> DailyCheck:
    """Every run looks again at what was found. A pass begins once a day, and carries on."""
    check, scope = DailyCheck.read(books.control) or DailyCheck(), fulfilling(books.app)
    check.off = check.error = None
    try:
        check.rejudge(books)
        if not scope:
            check.off = "No operation for a payment has fulfils=True."
        elif not books.pages.stripe.has_key:
            check.off = "No Stripe API key is stored."
        else:
            _carry_on(books, check, scope)
    except OutOfTimeError:
        pass
    except (StripeRequestError, StripeUnavailableError, ObjectDeletedError) as error:
        if isinstance(error, StripeRequestError) and error.is_about_the_key:
            check.off = str(error)
        else:
            check.error = str(error)
    finally:
        if check.off:
            check.due_since = None
        check.save(books.control)
        _report(check, books.now(), telemetry)
    return check


def _carry_on(books: Books, check: DailyCheck, scope: Scope) -> None:
    now = books.now()
    operations = {fact.name: [each.name for each in scope[fact]] for fact in scope}
    current, last = check.current, check.last
    was_off = check.due_since is None and current and now - from_millis(current.began) > _EVERY
    if current is None or current.operations != operations or was_off:
        is_fresh = last and now - from_millis(last.began) < _EVERY and last.operations == operations
        # With findings that had no room, it reads again as soon as the others are mended.
        has_more = last and last.not_kept and len(check.findings) < _FINDINGS_KEPT
        if (is_fresh and not has_more) or now - _LEFT_TO_WEBHOOKS <= books.cut_over:
            check.current = None
            return
        since, until = to_millis(_start(books, last, current)), to_millis(now - _LEFT_TO_WEBHOOKS)
        if previous := current or last:
            check.followed_since |= dict.fromkeys(
                _newly_taken(previous, operations), to_millis(now)
            )
        current = check.current = Pass(to_millis(now), since, until, operations)
        check.not_checked = {}
    check.due_since = check.due_since or to_millis(now)
    _read(books, check, current, scope)
    check.last, check.current, check.due_since = current, None, None


def _newly_taken(previous: Pass, operations: dict[str, list[str]]) -> list[str]:
    """The facts that known operations passed over until now. Older cases were never owed."""
    known = {name for names in previous.operations.values() for name in names}
    new = (fact for fact in operations if fact not in previous.operations)
    return [fact for fact in new if known.issuperset(operations[fact])]


def _start(books: Books, last: Pass | None, given_up: Pass | None) -> datetime:
    """No span is passed over, whether the check was down or could not keep all that it found."""
    start = books.now() - _LOOKS_BACK
    if last:
        start = min(start, from_millis(last.since if last.not_kept else last.until))
    if given_up:
        start = min(start, from_millis(given_up.since))
    return max(start, _oldest(books))


def _oldest(books: Books) -> datetime:
    """Before this a row may have expired, and with it the reason for a `Skip`."""
    return max(books.cut_over, books.retained_since() + timedelta(days=1))


def _read(books: Books, check: DailyCheck, current: Pass, scope: Scope) -> None:
    since, oldest = from_millis(current.since), _oldest(books)
    earlier = {
        fact: max(oldest, since - fact.lag, from_millis(check.followed_since.get(fact.name, 0)))
        for fact in scope
    }
    span = Span(since, from_millis(current.until), earlier=earlier)
    place = Place(*current.place) if current.place else None
    listing = Listing(
        books.pages,
        scope,
        span,
        place=place,
        bare_intents_only=takes_bare_intents_only(scope),
        not_read=check.not_checked,
    )
    judge = Judge(books, scope)
    try:
        for payments in listing:
            findings = judge.judge(purchases_only(payments))
            if place and len({*scope} & {*PURCHASES}) > 1:
                findings = [_with_aliases(books, judge, each) for each in findings]
            _count(check, current, worth_reporting(findings, span))
    finally:
        current.place = list(listing.place) if listing.place else None


def _with_aliases(books: Books, judge: Judge, finding: Finding) -> Finding:
    """A pass that is taken up again has forgotten which objects are one payment."""
    if finding.needs_a_person and finding.payment.fact in PURCHASES:
        in_hand = replace(books.pages, has_time=lambda: True)  # a page is finished, once begun
        with suppress(ObjectDeletedError):
            return next(iter(judge.judge(read(in_hand, finding.payment.id, judge.scope))), finding)
    return finding


def _count(check: DailyCheck, current: Pass, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.payment.amount:
            current.paid += 1
            current.done += finding.state is PaymentState.DONE
            current.skipped += finding.state is PaymentState.SKIPPED
        if finding.needs_a_person:
            if len(check.findings) < _FINDINGS_KEPT or finding.payment.id in check.findings:
                check.keep(finding)
            else:
                current.not_kept += 1


def _report(check: DailyCheck, now: datetime, telemetry: Telemetry) -> None:
    metrics = {
        Metric.PAYMENTS_UNACCOUNTED: check.need_a_person,
        Metric.PAYMENT_CHECK_STALLED: int(check.is_stalled(now)),
    }
    if check.last and not check.off:
        metrics |= {Metric.PAYMENTS_PAID: check.last.paid, Metric.PAYMENTS_DONE: check.last.done}
    log = (
        telemetry.warning
        if check.need_a_person or check.error or check.not_checked
        else telemetry.info
    )
    ids = [each["id"] for each in check.open_findings[:10]]
    log("payment check off" if check.off else "payments checked", metrics, ids=ids or None)
