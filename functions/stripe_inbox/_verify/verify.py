"""Did every payment get its effect?"""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from stripe_inbox._core.clock import timestamp
from stripe_inbox._core.facts import DISPUTE_LOST, DISPUTE_PREVENTED, Json
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import REACH, Listing, Span
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import (
    MONEY,
    Scope,
    takes_bare_intents_only,
    to_judge,
    to_run,
)
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._reconciler.same_account import require_same_account
from stripe_inbox.errors import ConfigurationError, StripeRequestError, StripeUnavailableError

_USUAL_SPAN = timedelta(days=30)


@dataclass
class Report:
    span: Span
    scope: Scope
    totals: Totals = field(default_factory=Totals)
    need_a_person: int = 0
    errors: list[str] = field(default_factory=list)  # what could not be read at Stripe
    notes: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)  # kind of object -> why

    @property
    def ok(self) -> bool:
        return not self.need_a_person and not self.errors

    def view(self, app: Manifest) -> Json:
        """All but the payments themselves."""
        judged_by: dict[str, list[str]] = {}
        for fact, operations in self.scope.items():
            if fact.object not in self.not_checked:
                judges = [*judged_by.get(fact.object, ()), *(o.public_name for o in operations)]
                judged_by[fact.object] = list(dict.fromkeys(judges))
        kinds = dict.fromkeys(fact.object for fact in MONEY)
        used = {name for names in judged_by.values() for name in names}
        names = dict.fromkeys(each.public_name for each in app.operations.values())
        return {
            "ok": self.ok,
            "since": timestamp(self.span.since),
            "until": timestamp(self.span.until),
            "judged_by": judged_by,
            "left_out": {
                "objects": [kind for kind in kinds if kind not in judged_by],
                "operations": [name for name in names if name not in used],
            },
            "not_checked": self.not_checked,
            "errors": self.errors,
            "notes": self.notes,
            "totals": self.totals.view(),
        }


def verify(
    books: Books,
    take: Callable[[Finding], None],
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    reach: timedelta = REACH,
    operation: str | None = None,
) -> Report:
    """Each finding goes to `take`, and only the totals are kept."""
    span = Span(since or max(books.cut_over, books.now() - _USUAL_SPAN), until, reach)
    if since is None:  # nothing says when a dispute was lost, so an older one may have been today
        oldest = max(books.cut_over, books.retained_since())
        earlier = dict.fromkeys((DISPUTE_LOST, DISPUTE_PREVENTED), min(oldest, span.since))
        span = Span(span.since, until, reach, earlier)
    if until and until <= span.since:
        raise ConfigurationError(
            f"--until is not after the start, {span.since:%F %T}Z. Give an earlier --since."
        )
    report = Report(span, to_judge(books.app, operation))
    if not report.scope:
        whose = f"{operation!r} is not" if operation else "No operation of this app is"
        raise ConfigurationError(
            f"{whose} known to be for a payment, so there is nothing to verify by. Use "
            "billing.grants, a trigger such as billing.invoice_paid(), or fulfils=True."
        )
    judge = Judge(books, report.scope)
    listing = Listing(
        books.pages,
        report.scope,
        span,
        lambda why: report.errors.append(str(why)),
        bare_intents_only=takes_bare_intents_only(report.scope),
        not_read=report.not_checked,
    )
    try:
        for payments in listing:
            for finding in worth_reporting(judge.judge(purchases_only(payments)), span):
                report.totals.add(finding.payment, finding.state)
                report.need_a_person += finding.needs_a_person
                take(finding)
        if not (report.totals.count() or report.errors):  # as in a sandbox that nobody uses
            require_same_account(books.pages, books.reader)
    except (StripeRequestError, StripeUnavailableError) as error:
        report.errors.append(str(error))
    if report.need_a_person:
        judged_by = dict.fromkeys(each.name for found in report.scope.values() for each in found)
        report.notes.extend(books.held[name] for name in judged_by if name in books.held)
        report.notes.extend(
            f"{name} was released from a hold at {at:%F %T}Z. It may have handled earlier payments "
            "under other keys, so no command is given for them. Import their keys, or backfill "
            "those that are owed with --before-cut-over."
            for name, at in books.released_at.items()
            if name in judged_by
        )
    for name, why in judge.unread_keys.items():
        report.notes.append(f"The keys of {name} could not be read, so only rows count. {why}")
    return report


def purchases_only(payments: Iterable[StripePayment]) -> list[StripePayment]:
    """A session that only saves a payment method is complete, and is no payment."""
    return [payment for payment in payments if payment.found.get("mode") != "setup"]


def worth_reporting(findings: Iterable[Finding], span: Span) -> list[Finding]:
    """What was read only in case it had come late counts only if it needs a person."""
    return [each for each in findings if each.payment.at >= span.since or each.needs_a_person]


def view_of(
    books: Books,
    finding: Finding,
    spell: Callable[..., str] = lambda *words: shlex.join(("stripe-inbox", *words)),
) -> Json:
    return finding.view() | {"commands": [spell(*words) for words in remedies(books, finding)]}


def remedies(books: Books, finding: Finding) -> list[Sequence[str]]:
    """The arguments of each command that would mend it."""
    if not finding.needs_a_person:
        return []
    runnable = {each.name for operations in to_run(books.app).values() for each in operations}
    flags = ["--before-cut-over"] if finding.payment.at < books.cut_over else []
    commands: list[Sequence[str]] = []
    for effect in (each for each in finding.effects if each.state is finding.state):
        was_released = books.is_before_release(effect.operation, finding.payment.at)
        if effect.operation in books.held or (
            was_released and effect.state is not PaymentState.FAILED
        ):
            continue  # it may have done this work under other keys
        if effect.state is not PaymentState.FAILED and effect.operation in runnable:
            name = books.app.operations[effect.operation].public_name
            commands.append(("backfill", "--operation", name, effect.object_id, *flags))
        else:
            commands.append(("replay", effect.event_id) if effect.event_id else ("reconcile",))
    return list(dict.fromkeys(commands))
