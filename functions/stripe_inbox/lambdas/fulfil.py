"""The fulfil Lambda, which `Client.fulfil` invokes. It never imports the user's code."""

from datetime import timedelta
from typing import Any

from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import LONGEST_FULFIL_SECONDS, MANIFEST_PARAMETER
from stripe_inbox._reconciler.payments.fulfil import fulfil
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point
from stripe_inbox.errors import StripeInboxError

_MANIFEST_CACHE = timedelta(seconds=10)  # Parameter Store takes only 40 reads a second


def build(runtime: Runtime, address: str | None = None) -> LambdaHandler:
    books, read_at = None, runtime.clock.now()

    def handle(request: Any, context: Any) -> Any:
        nonlocal books, read_at
        if books is None or runtime.clock.now() - read_at > _MANIFEST_CACHE:
            manifest = Manifest.from_dict(runtime.recorded(MANIFEST_PARAMETER, address))
            books, read_at = runtime.books(manifest, timeout=4), runtime.clock.now()
        seconds = min(float(request["timeout"]), LONGEST_FULFIL_SECONDS)
        try:
            answer = fulfil(books, str(request["id"]), timedelta(seconds=seconds))
        except StripeInboxError as error:
            runtime.telemetry.error("not fulfilled", error)
            return {"error": {"class": type(error).__name__, "message": str(error)}}
        runtime.telemetry.info("fulfil", state=answer["state"])
        return answer

    return handle


handler = entry_point(build)
