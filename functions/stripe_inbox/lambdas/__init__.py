"""Lambda entry points. Each `build` wires one step to a `Runtime`; `handler` is for AWS."""

import gc
import os

# Imports make little garbage, and looking for it takes a seventh of their time. So these two,
# which hold none of the user's code, start without the collector.
_IS_PAUSED = os.environ.get("_HANDLER") in (
    f"{__name__}.ingest.handler",
    f"{__name__}.relay.handler",
)
if _IS_PAUSED:
    gc.disable()


def resume_collecting() -> None:
    if _IS_PAUSED:
        gc.freeze()  # or the first request would do all that was put off
        gc.enable()
