"""`stripe-inbox pause` and `resume`: stop and restart handlers, while events are still stored."""

from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._oncall.pause import PauseSwitch
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import Commands, age, counted, paragraph, print_json, say
from stripe_inbox.cli._repair import caller, progress_bar
from stripe_inbox.cli._target import Target, find_target


def pause(
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Stop running handlers and senders. Events are still stored.

    Paused time counts towards no deadline.
    """
    target = find_target(stack, inbox)
    before = target.runtime.control.pauses()
    changed = not before.active
    if changed and not dry_run:
        options.confirm(f"This stops every handler and sender of {target.label}.", yes=yes)
        changed = _switch(target).pause(caller(target))
    if as_json:
        print_json({"paused": before.active or not dry_run, "changed": changed, "dry_run": dry_run})
    elif not changed:
        paragraph(f"Nothing to do: {target.label} is already paused, by {before.by or 'another'}.")
    elif dry_run:
        paragraph(f"Would pause {target.label}.")
    else:
        paragraph(f"Paused {target.label}.", style="bold")
        paragraph(
            f"Consumers stop within {age(target.runtime.settings.timing.pause_cache)}, after any "
            "attempt that is under way. Events are still stored. To go on:"
        )
        say(f"  {Commands(target.stack, inbox)('resume')}")


def resume(
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """End a pause, and queue what waited."""
    target = find_target(stack, inbox)
    was_paused = changed = target.runtime.control.pauses().active
    waiting = sum(1 for _ in target.runtime.reader.indexed(StateIndex.OPEN))
    rows, queued = counted(waiting, "open row"), 0
    if was_paused and not dry_run:
        options.confirm(f"This resumes {target.label}, which has {rows}.", yes=yes)
        switch = _switch(target)
        changed = switch.resume(caller(target))
        if not as_json:
            paragraph(f"Resumed {target.label}.", style="bold")
        with progress_bar() as bar:
            task = bar.add_task("Queueing what waited", total=waiting)
            for count in switch.release_waiting():
                queued += count
                bar.update(task, completed=queued)
    if as_json:
        outcome = {"paused": was_paused and dry_run, "changed": changed, "dry_run": dry_run}
        print_json(outcome | {"open": waiting, "queued": queued})
    elif not was_paused:
        paragraph(f"Nothing to do: {target.label} is not paused.")
    elif dry_run:
        paragraph(f"Would resume {target.label}, which has {rows}.")
    elif waiting or queued:
        paragraph(
            f"Queued {counted(queued, 'row')}. The sweeper takes care of any others. To watch:"
        )
        say(f"  {Commands(target.stack, inbox)('status')}")


def _switch(target: Target) -> PauseSwitch:
    runtime = target.runtime
    return PauseSwitch(
        runtime.inbox,
        runtime.reader,
        runtime.control,
        runtime.dispatcher,
        runtime.clock,
        runtime.threads,
    )
