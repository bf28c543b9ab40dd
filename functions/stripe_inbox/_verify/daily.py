"""The daily check: `verify` on a schedule, over the last few days, with its findings stored."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Self

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import OutOfTimeError
from stripe_inbox._core.clock import EPOCH, from_millis, time_or_none, timestamp, to_millis
from stripe_inbox._core.facts import REVERSALS, SUBSCRIPTION, Fact, Json
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.control import Control
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import Place, Span
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState
from stripe_inbox._reconciler.payments.scope import MONEY, UNDOINGS, Scope, to_verify
from stripe_inbox._verify.kept import BRIEF, DayTotals, as_kept, counted_as, kept_payment
from stripe_inbox._verify.survey import Survey
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError, StripeUnavailableError

_EVERY = timedelta(hours=23, minutes=30)  # so that the hourly schedule never just misses it
_LOOKS_BACK = timedelta(days=3)
_LEFT_TO_WEBHOOKS = timedelta(hours=1)
_OVERDUE_AFTER = timedelta(hours=26)  # a day, and two hourly runs that did not finish the next
_STALLED_AFTER = timedelta(days=2)
_FINDINGS_KEPT = 500  # in one item of 400 KB
_ITEM = "payments"
NO_OPERATION = "The app has no operation for a payment."
NO_API_KEY = "No Stripe API key is stored."
# These fields are each stored in an attribute of their own, since version 0.2.0 fails on a text
# with fields that it lacks.
_STORED_APART = ("not_checked", "followed_since")
# These share one compressed attribute, with the causes and remedies of the findings.
_COMPRESSED = ("finished_at", "failing_since", "notes", "days", "days_so_far", "refused_since")
# How long after it began a refund can still fail, or a dispute be won.
_LATE_UNDOING = timedelta(days=120)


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
    pending: int = 0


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
    finished_at: int | None = None  # when the last pass ended
    failing_since: int | None = None  # the first of the runs that have all failed since
    notes: list[str] = field(default_factory=list)
    days: DayTotals = field(default_factory=DayTotals)  # of the passes that have ended
    days_so_far: DayTotals = field(default_factory=DayTotals)  # of the current pass
    # By kind of object: the start of the first pass that could not list it, until one has made up.
    refused_since: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, control: Control) -> Self | None:
        if (item := control.read(_ITEM)) is None:
            return None
        stored = json.loads(item["text"])
        stored |= {name: json.loads(item[name]) for name in _STORED_APART if name in item}
        if "details" in item:
            details = json.loads(payload.decompress(bytes(item["details"])))
            for payment_id, rest in details.pop("findings").items():
                stored["findings"][payment_id] |= rest
            for name, pending in details.pop("pending", {}).items():
                stored[name]["pending"] = pending
            stored |= details | {
                name: DayTotals(**details[name]) for name in ("days", "days_so_far")
            }
        passes = {name: Pass(**stored[name]) for name in ("current", "last") if stored[name]}
        return cls(**stored | passes)

    def save(self, control: Control) -> None:
        stored = asdict(self)
        apart = {name: json.dumps(stored.pop(name)) for name in _STORED_APART}
        details = {name: stored.pop(name) for name in _COMPRESSED}
        passes = (name for name in ("current", "last") if stored[name])
        details["pending"] = {name: stored[name].pop("pending") for name in passes}
        details["findings"] = {
            payment_id: {name: each.pop(name) for name in list(each) if name not in BRIEF}
            for payment_id, each in stored["findings"].items()
        }
        control.write(
            _ITEM,
            text=json.dumps(stored, separators=(",", ":")),
            details=payload.compress(json.dumps(details).encode()),
            **apart,
        )

    @property
    def open_findings(self) -> list[Json]:
        return [each for each in self.findings.values() if each["state"] != PaymentState.PENDING]

    @property
    def need_a_person(self) -> int:
        return len(self.open_findings) + (self.last.not_kept if self.last else 0)

    @property
    def last_finished(self) -> datetime | None:
        """When the last pass ended, or when it began if version 0.2.0 stored it."""
        return from_millis(self.finished_at or self.last.began) if self.last else None

    def is_overdue(self, now: datetime) -> bool:
        """Whether a newer pass should have ended by now, whatever kept it from doing so."""
        waiting_since = self.last_finished or time_or_none(self.due_since)
        return waiting_since is not None and now - waiting_since > _OVERDUE_AFTER

    def is_stalled(self, now: datetime) -> bool:
        return self.due_since is not None and now - from_millis(self.due_since) > _STALLED_AFTER

    def rejudge(self, books: Books) -> list[Finding]:
        """Judge the stored findings again, and return those that still need a person.

        A finding stays until it is mended or closed, or until its kind is no longer checked.
        """
        scope, before = to_verify(books.app), self.findings
        judge = Judge(books, scope, excuses_newcomers=True)
        payments = [each for each in map(kept_payment, before.values()) if each.fact in scope]
        findings = judge.judge([each for each in payments if each.fact is not SUBSCRIPTION])
        if subscriptions := [each for each in payments if each.fact is SUBSCRIPTION]:
            findings += judge.judge_subscriptions(subscriptions)
        self.findings = {}
        for finding in findings:
            for totals in (self.days, self.days_so_far):
                was = before[finding.payment.id]["state"]
                totals.move(finding.payment, was, counted_as(finding))
            if finding.needs_a_person or finding.state is PaymentState.PENDING:
                self.findings[finding.payment.id] = as_kept(books, finding)
        return [finding for finding in findings if finding.needs_a_person]

    def view(self) -> Json:
        last = self.last
        return {
            "off": self.off,
            "error": self.error,
            "finished_at": self.finished_at and timestamp(from_millis(self.finished_at)),
            "failing_since": self.failing_since and timestamp(from_millis(self.failing_since)),
            "since": last and timestamp(from_millis(last.since)),
            "until": last and timestamp(from_millis(last.until)),
            "paid": last and last.paid,
            "done": last and last.done,
            "skipped": last and last.skipped,
            "pending": last and last.pending,
            "not_checked": self.not_checked,
            "need_a_person": self.need_a_person,
            "findings": [{"id": each["id"], "state": each["state"]} for each in self.open_findings],
        }


def check_payments(books: Books, telemetry: Telemetry, *, at_once: bool = False) -> DailyCheck:
    """Judge the stored findings again, then begin or continue the day's pass over Stripe.

    With `at_once`, a new pass begins now, and does not leave the last hour to the webhooks.
    """
    check, scope = DailyCheck.read(books.control) or DailyCheck(), to_verify(books.app)
    check.off = check.error = None
    try:
        check.rejudge(books)
        if not scope:
            check.off = NO_OPERATION
        elif not books.pages.stripe.has_key:
            check.off = NO_API_KEY
        else:
            _carry_on(books, check, scope, at_once)
    except OutOfTimeError:
        pass
    except (StripeRequestError, StripeUnavailableError, ObjectDeletedError) as error:
        if isinstance(error, StripeRequestError) and error.is_about_the_key:
            check.off = str(error)
        else:
            check.error = str(error)
    except Exception as error:
        check.error = f"It raised {type(error).__name__}. See the reconciler's log."
        raise
    finally:
        if check.off:
            check.due_since = None
        check.failing_since = (
            (check.failing_since or to_millis(books.now())) if check.error else None
        )
        check.save(books.control)
        _report(check, books.now(), telemetry)
    return check


def _carry_on(books: Books, check: DailyCheck, scope: Scope, at_once: bool) -> None:
    now = books.now()
    # Stripe's times are whole seconds, so only a span that ends in the next one holds this one.
    end = now + timedelta(seconds=1) if at_once else now - _LEFT_TO_WEBHOOKS
    operations = {fact.name: [each.name for each in scope[fact]] for fact in scope}
    current, last = check.current, check.last
    was_off = check.due_since is None and current and now - from_millis(current.began) > _EVERY
    if current is None or current.operations != operations or was_off or at_once:
        is_fresh = last and now - from_millis(last.began) < _EVERY and last.operations == operations
        # With findings that had no room, it reads again as soon as the others are mended.
        has_more = last and last.not_kept and len(check.findings) < _FINDINGS_KEPT
        # Once a permission has been granted, it reads again the days that lacked it.
        owed = [at for kind, at in check.refused_since.items() if kind not in check.not_checked]
        if (is_fresh and not has_more and not owed and not at_once) or end <= books.cut_over:
            check.current = None
            return
        since = to_millis(_start(books, last, [*owed, *([current.since] if current else [])]))
        until = to_millis(end)
        if previous := current or last:
            check.followed_since |= dict.fromkeys(
                _newly_taken(previous, operations), to_millis(now)
            )
        current = check.current = Pass(to_millis(now), since, until, operations)
        check.not_checked, check.days_so_far = {}, DayTotals()
    check.due_since = check.due_since or to_millis(now)
    _read(books, check, current, scope)
    check.last, check.current, check.due_since = current, None, None
    check.finished_at, check.days_so_far = to_millis(books.now()), DayTotals()


def _newly_taken(previous: Pass, operations: dict[str, list[str]]) -> list[str]:
    """The facts that known operations passed over until now. Older cases were never owed."""
    known = {name for names in previous.operations.values() for name in names}
    new = (fact for fact in operations if fact not in previous.operations)
    return [fact for fact in new if known.issuperset(operations[fact])]


def _start(books: Books, last: Pass | None, unread: list[int]) -> datetime:
    """When the next pass's span starts: early enough to cover whatever was not checked.

    No span is passed over, whether the check was down or could not keep all that it found.
    """
    start = books.now() - _LOOKS_BACK
    if last:
        start = min(start, from_millis(last.since if last.not_kept else last.until))
    start = min([start, *map(from_millis, unread)])
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)  # for whole days' totals
    return max(midnight, _oldest(books))


def _oldest(books: Books) -> datetime:
    """The earliest time to check.

    Before it a row may have expired, with its reason for a `Skip`.
    """
    return max(books.cut_over, books.retained_since() + timedelta(days=1))


def _read(books: Books, check: DailyCheck, current: Pass, scope: Scope) -> None:
    since, oldest = from_millis(current.since), _oldest(books)

    def start(fact: Fact) -> datetime:
        lag = _LATE_UNDOING if fact in UNDOINGS else fact.lag
        return max(oldest, since - lag, from_millis(check.followed_since.get(fact.name, 0)))

    span = Span(since, from_millis(current.until), earlier={fact: start(fact) for fact in scope})
    place, refusals = Place(*current.place) if current.place else None, list[StripeRequestError]()
    survey = Survey(
        books, scope, span, refusals.append, check.not_checked, place, reports_late=REVERSALS
    )
    check.notes = survey.notes
    try:
        for findings in survey:
            for finding in findings:
                _count(books, check, current, finding)
    finally:
        current.place = list(survey.listing.place) if survey.listing.place else None
    if refusals and all(fact.object in check.not_checked for fact in scope if scope[fact]):
        # The key may read nothing that is owed, so the check is off, and its span has to wait.
        check.current = Pass(current.began, current.since, current.until, current.operations)
        check.not_checked, check.days_so_far = {}, DayTotals()
        raise refusals[0]
    covered = EPOCH if since <= oldest else since
    still_owed = {k: at for k, at in check.refused_since.items() if from_millis(at) < covered}
    for kind in survey.refused_kinds:
        still_owed[kind] = check.refused_since.get(kind, current.since)
    check.refused_since = still_owed
    _keep_totals(check, span, scope)


def _keep_totals(check: DailyCheck, span: Span, scope: Scope) -> None:
    """Take the totals of a pass that has ended, and note which facts they leave out."""
    assert span.until
    read = [fact for fact in MONEY if fact in scope and fact.object not in check.not_checked]
    left_out = [fact.name for fact in MONEY if fact not in read]
    check.days.update(check.days_so_far, span.since, span.until, left_out)
    for fact in REVERSALS:
        if fact in read:
            check.days.update_kind(check.days_so_far, fact.object, span.earlier[fact])


def _count(books: Books, check: DailyCheck, current: Pass, finding: Finding) -> None:
    payment = finding.payment
    is_recent = payment.at >= from_millis(current.since)
    if payment.fact.moves_money and not payment.is_free and (is_recent or finding.needs_a_person):
        current.paid += not payment.is_unpaid
        current.done += finding.state is PaymentState.DONE
        current.skipped += finding.state is PaymentState.SKIPPED
        current.pending += finding.state is PaymentState.PENDING
    if payment.fact.moves_money and (is_recent or payment.fact in REVERSALS):
        check.days_so_far.add(payment, counted_as(finding))

    is_kept = payment.id in check.findings
    if finding.needs_a_person and (is_kept or len(check.findings) < _FINDINGS_KEPT):
        # Nothing says when an object last changed, so its event may be on its way. The next run,
        # in an hour, judges it again.
        if not (is_kept or payment.fact.moves_money):
            finding = replace(finding, state=PaymentState.PENDING)
        check.findings[payment.id] = as_kept(books, finding)
    elif finding.needs_a_person:
        current.not_kept += 1
    elif finding.state is PaymentState.PENDING and len(check.findings) < _FINDINGS_KEPT // 2:
        check.findings[payment.id] = as_kept(books, finding)  # to count it once it has ended
    elif finding.state.is_settled:
        check.findings.pop(payment.id, None)  # as when an unpaid session has been paid since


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
