"""What `stripe-inbox backfill` says of `--adopt` and `--regrant`."""

from typing import Any

from stripe_inbox._payments.corrections import Correction
from stripe_inbox._reconciler.payments.backfill import Decision
from stripe_inbox._reconciler.payments.correcting import Correcting
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox.cli._output import Commands, counted, paragraph

_SHOWN = 10
_WHY_LEFT_ALONE = {
    Decision.NO_KEY: "with no key, so nothing shows that an earlier system granted them. Import "
    "the keys of those that it did, or name those from before the cut-over by id",
    Decision.CLOSED: "that a person closed. Name by id any that was granted by hand",
    Decision.NO_LEDGER: "with no purchase in the ledger. Backfill or adopt those first",
    Decision.ERASED: "whose owner or row was erased",
    Decision.TOO_LARGE: "too large to store",
}


def print_plan(job: Correcting, totals: Totals, command: Commands) -> None:
    """Print what a correction would do, without the credits that it would move.

    Only the user's code can work those out, and this command does not run it.
    """
    tally = job.tally
    _print_left_alone(job, totals)
    if not (totals.count(Decision.RUN) or tally.dead):
        return
    if job.correction is Correction.ADOPT:
        paragraph(
            "Their ledgers are written by today's rules, and nothing is granted. Credits are taken "
            "for money that has gone back since the cut-over, unless it has a key or was closed. "
            f"That finishes {counted(len(tally.dead), 'dead event')}."
        )
        advice = "To see what today's rules make of them, run: stripe-inbox preview"
    else:
        holds = "" if tally.unread_keys else f"Their ledgers hold {tally.held:,} credits now. "
        paragraph(
            f"{holds}Each owner gets the difference from today's rules. Leave out any payment "
            "that was corrected by hand, which would be corrected twice."
        )
        advice = f"To see each difference first, run: {command('preview')} --against inbox"
    paragraph(f"This command does not run your code. {advice} --app handlers:app")


def print_outcome(job: Correcting, totals: Totals, command: Commands) -> None:
    _print_left_alone(job, totals)
    if replayed := job.tally.replayed:
        paragraph(f"Replayed {counted(replayed, 'dead event')} of these payments.")
    if left := len(job.tally.dead) - replayed:
        paragraph(
            f"{counted(left, 'dead event')} must wait for an adoption that has not committed. "
            f"See {command('status')}, then run this again."
        )


def view(job: Correcting) -> dict[str, Any]:
    tally = job.tally
    if job.correction is Correction.ADOPT:
        sums = {"dead_events": len(tally.dead), "replayed": tally.replayed}
        return {"left_alone": tally.left_alone} | sums
    return {"left_alone": tally.left_alone, "held": None if tally.unread_keys else tally.held}


def _print_left_alone(job: Correcting, totals: Totals) -> None:
    for decision, ids in job.tally.left_alone.items():
        count = totals.count(decision)
        shown = ", ".join(ids[:_SHOWN])
        more = f", and {count - _SHOWN:,} more, which --json lists" if count > _SHOWN else ""
        paragraph(
            f"Left alone {counted(count, 'payment')} {_WHY_LEFT_ALONE[decision]}: {shown}{more}."
        )
    if why := job.tally.unread_keys:
        paragraph(
            "The ledgers could not be read, so these counts include payments that do not qualify. "
            f"The consumer leaves those alone. {why}"
        )
