"""`stripe-inbox daily-check`, and the words in which commands report that check."""

from datetime import datetime

import typer

from stripe_inbox._core.clock import from_millis
from stripe_inbox._verify.daily import DailyCheck, check_payments
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import age, note, print_fields, print_json
from stripe_inbox.cli._target import find_target
from stripe_inbox.cli._verify import not_checked
from stripe_inbox.errors import ConfigurationError


def daily_check(
    stack: options.Stack = None, inbox: options.InboxName = None, as_json: options.Json = False
) -> None:
    """Under `dev`, run the daily check of payments now, which fills the page of payments.

    The exit status is 1 if a payment needs a person, or if the check is off or fails.
    """
    target = find_target(stack, inbox)
    runtime = target.runtime
    if not runtime.settings.local:
        raise ConfigurationError(
            f"This is for `stripe-inbox dev`, and {target.label} is deployed. There the check runs "
            "by itself once a day. To check its payments now, run `stripe-inbox verify`."
        )
    # Not `target.books`, which reach Postgres: the page should show what a deployed one would.
    check = check_payments(runtime.books(target.manifest), runtime.telemetry, at_once=True)
    page = str(target.deployment.audit_url).removesuffix("events") + "payments"
    if as_json:
        print_json(check.view() | {"page": page})
    else:
        summary = summary_of(check, runtime.clock.now())
        print_fields({"Payments": summary, "Need a person": check.need_a_person, "Page": page})
    for line in not_checked(check.not_checked):
        note(line)
    if check.off:
        note("It needs an operation for a payment, and `dev --fake-stripe` or STRIPE_API_KEY.")
    if check.off or check.error or check.need_a_person:
        raise typer.Exit(1)


def trouble_of(check: DailyCheck, now: datetime) -> str | None:
    """Why a check that is on has no fresh figures, if it has none."""
    if check.error:
        since = f" since {from_millis(check.failing_since):%F %R}Z" if check.failing_since else ""
        return f"the daily check is FAILING{since}. {check.error}"
    return "the daily check is OVERDUE." if not check.off and check.is_overdue(now) else None


def summary_of(check: DailyCheck | None, now: datetime) -> str:
    """The daily check's last figures in one line, after a warning if they are out of date."""
    if check is None:
        return "not checked yet"
    if check.off:
        return f"the daily check is OFF. {check.off}"
    trouble, last, finished = trouble_of(check, now), check.last, check.last_finished
    if last is None or finished is None:
        return f"{trouble} It has never finished." if trouble else "not checked yet"
    amiss = last.paid - last.done - last.skipped - last.pending
    figures = (
        f"{last.paid:,} at Stripe up to {from_millis(last.until):%F %R}Z, of which "
        f"{last.done:,} had taken effect, {last.skipped:,} were skipped, "
        f"{last.pending:,} were pending and {amiss:,} needed a person"
    )
    return (
        f"{trouble} It last finished {age(now - finished)} ago: {figures}" if trouble else figures
    )
