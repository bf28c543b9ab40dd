"""Lambda entry points. Each `build` wires one step to a `Runtime`; `handler` is for AWS."""

import gc
import os
import sys

# These two hold none of the user's code and never call Stripe, so they can start with less.
_STARTS_LEAN = os.environ.get("_HANDLER") in (
    f"{__name__}.ingest.handler",
    f"{__name__}.relay.handler",
)
if _STARTS_LEAN:
    gc.disable()  # imports make little garbage, and looking for it takes a seventh of their time
    # Stripe's SDK imports this if it can, which takes as long as the rest of the SDK.
    sys.modules["requests"] = None  # type: ignore[assignment]


def finish_starting() -> None:
    """Undo the short cuts above, once the Lambda's imports are done."""
    if _STARTS_LEAN:
        sys.modules.pop("requests", None)
        gc.freeze()  # or the first request would pay for the collection that was put off
        gc.enable()
