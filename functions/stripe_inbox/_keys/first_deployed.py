"""When each operation that was added to a running inbox was first deployed.

An operation is not owed the payments from before that. One that has no time here was there from
the start. The deploy records it, not the consumer: an operation whose events never come must
still be owed them.
"""

import json
from datetime import datetime

from stripe_inbox._core.clock import from_millis, to_millis
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.control import Control

_ITEM = "first-deployed"
_FROM_THE_START = 0


def note_deploy(control: Control, app: Manifest, deployed: Manifest | None) -> None:
    """Call this when `app` is about to replace `deployed`. A time is never moved afterwards."""
    if deployed is None:
        return
    now = to_millis(control.dynamo.clock.now().replace(microsecond=0))  # Stripe counts in seconds

    def changed(text: str | None) -> str:
        times: dict[str, int] = json.loads(text or "{}")
        for manifest, default in ((deployed, _FROM_THE_START), (app, now)):
            for operation in manifest.operations.values():
                known = [times[name] for name in operation.names if name in times]
                times |= dict.fromkeys(operation.names, min(known, default=default))
        return json.dumps(times, sort_keys=True)

    control.revise(_ITEM, changed)


def first_deployed(control: Control, app: Manifest) -> dict[str, datetime]:
    """By name, for the operations that were not there from the start."""
    times = json.loads((control.read(_ITEM) or {}).get("text", "{}"))
    return {name: from_millis(times[name]) for name in app.operations if times.get(name)}
