"""`verify`: checking that every payment in a span got its effect, and totalling the results."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from stripe_inbox._core.clock import timestamp
from stripe_inbox._core.facts import DISPUTE_LOST, DISPUTE_PREVENTED, PURCHASES, Json
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.listing import REACH, Span
from stripe_inbox._reconciler.payments.payment import Finding
from stripe_inbox._reconciler.payments.scope import MONEY, UNDOINGS, Scope, to_verify
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._reconciler.same_account import require_same_account
from stripe_inbox._verify.remedies import Spell, remedies, spelled, steps
from stripe_inbox._verify.survey import Survey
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
    # By currency: the sum of each of the purchases' `figures`.
    sums: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, finding: Finding, app: Manifest) -> None:
        self.totals.add(finding.payment, finding.state)
        self.need_a_person += finding.needs_a_person
        for name, figure in figures(finding, app).items():
            if figure is not None:
                self.sums[finding.payment.currency or ""][name] += figure

    @property
    def ok(self) -> bool:
        return not self.need_a_person and not self.errors

    def view(self, app: Manifest) -> Json:
        """The report as JSON, without the list of payments."""
        judged_by: dict[str, list[str]] = {}
        for fact, operations in self.scope.items():
            if operations and fact.object not in self.not_checked:
                judges = [*judged_by.get(fact.object, ()), *(o.public_name for o in operations)]
                judged_by[fact.object] = list(dict.fromkeys(judges))
        kinds = dict.fromkeys(fact.object for fact in MONEY)
        read = {fact.object for fact in self.scope} - self.not_checked.keys()
        used = {name for names in judged_by.values() for name in names}
        names = dict.fromkeys(each.public_name for each in app.operations.values())
        return {
            "ok": self.ok,
            "since": timestamp(self.span.since),
            "until": timestamp(self.span.until),
            "judged_by": judged_by,
            "left_out": {
                "objects": [kind for kind in kinds if kind not in read],
                "operations": [name for name in names if name not in used],
            },
            "not_checked": self.not_checked,
            "errors": self.errors,
            "notes": self.notes,
            "totals": self.totals.view(),
            "sums": [{"currency": name, **sums} for name, sums in sorted(self.sums.items())],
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
    """Judge each payment of the span, pass its finding to `take`, and return the totals."""
    span = Span(since or max(books.cut_over, books.now() - _USUAL_SPAN), until, reach)
    if since is None:  # nothing dates a dispute's end or a refund's failure, so it may be today
        oldest = max(books.cut_over, books.retained_since())
        earlier = dict.fromkeys(
            (DISPUTE_LOST, DISPUTE_PREVENTED, *UNDOINGS), min(oldest, span.since)
        )
        span = Span(span.since, until, reach, earlier)
    if until and until <= span.since:
        raise ConfigurationError(
            f"--until is not after the start, {span.since:%F %T}Z. Give an earlier --since."
        )
    report = Report(span, to_verify(books.app, operation))
    if not report.scope:
        whose = f"{operation!r} is not" if operation else "No operation of this app is"
        raise ConfigurationError(
            f"{whose} known to be for a payment, so there is nothing to verify by. Use "
            "billing.grants, a trigger such as billing.invoice_paid(), or fulfils=True."
        )
    survey = Survey(
        books,
        report.scope,
        span,
        lambda why: report.errors.append(str(why)),
        report.not_checked,
        excuses_newcomers=operation is None,
    )
    try:
        for findings in survey:
            for finding in findings:
                report.add(finding, books.app)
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
    for name, why in survey.judge.unread_keys.items():
        report.notes.append(f"The keys of {name} could not be read, so only rows count. {why}")
    report.notes.extend(survey.notes)
    return report


def figure_names(app: Manifest) -> list[str]:
    """The names of a purchase's figures.

    Each `grants` of several has its own, as credits differ.
    """
    prefixes = [f"{name}:" if len(app.grants) > 1 else "" for name in app.grants]
    return ["paid", "returned", *(each + end for each in prefixes for end in ("worth", "held"))]


def figures(finding: Finding, app: Manifest) -> dict[str, int | None]:
    """A purchase's money and credits. All but `paid` are its ledger's, and None if it has none."""
    if finding.payment.fact not in PURCHASES or finding.payment.is_unpaid:
        return dict.fromkeys(figure_names(app))
    returned = max((each.returned for each in finding.sums.values()), default=None)
    values = [finding.payment.amount, returned]
    for sums in map(finding.sums.get, app.grants):
        values += [sums.worth, sums.held] if sums else [None, None]
    return dict(zip(figure_names(app), values, strict=True))


def view_of(books: Books, finding: Finding, spell: Spell = spelled) -> Json:
    return finding.view() | {
        **figures(finding, books.app),
        "steps": steps(books, finding, spell),
        "commands": [spell(*words) for words in remedies(books, finding)],
    }
