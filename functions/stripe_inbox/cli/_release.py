"""`stripe-inbox release`: let a held operation run again, and replay what waited for it."""

from typing import Annotated

import typer

from stripe_inbox._oncall import release as releasing
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import Commands, counted, paragraph, print_json, say
from stripe_inbox.cli._repair import repairer_of
from stripe_inbox.cli._target import find_target
from stripe_inbox.errors import ConfigurationError


def release(
    operation: Annotated[str, typer.Option(metavar="NAME", help="The operation that is held.")],
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Let a held operation run as it is now, and replay the events that waited for it.

    Work that its present keys do not cover can then be done a second time.
    """
    target = find_target(stack, inbox)
    app, runtime = target.manifest, target.runtime
    if not (named := app.named(operation)):
        known = ", ".join(dict.fromkeys(each.public_name for each in app.operations.values()))
        raise ConfigurationError(
            f"There is no operation {operation!r} in {target.label}. It has: {known or 'none'}."
        )
    name = named[0].public_name
    rows = releasing.held_rows(runtime.reader, app, name)
    is_held = releasing.is_held(runtime.memory, app, name, rows)
    events, queued = counted(len(rows), "event"), 0
    if is_held and not dry_run:
        options.confirm(
            f"This lets {name} of {target.label} run, starting with {events} that waited. It may "
            "repeat work that it has no key for.",
            yes=yes,
        )
        queued = releasing.release(runtime.memory, repairer_of(target), app, name, rows)
    if as_json:
        outcome = {"operation": name, "was_held": is_held, "dry_run": dry_run}
        print_json(outcome | {"waiting": len(rows), "queued": queued})
    elif not is_held:
        paragraph(f"Nothing to do: {name} is not held in {target.label}.")
    elif dry_run:
        paragraph(f"Would release {name}, and replay {events}.")
    else:
        paragraph(f"Released {name}, and queued {counted(queued, 'event')}. To watch:")
        say(f"  {Commands(target.stack, inbox)('status')}")
