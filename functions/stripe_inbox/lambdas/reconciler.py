"""The reconciler Lambda, which looks for lost events hourly, and checks payments daily.

It never imports the user's code.
"""

from typing import Any

from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import DEPLOYMENT_PARAMETER, MANIFEST_PARAMETER, Deployment
from stripe_inbox._reconciler import Reconciler
from stripe_inbox._reconciler.events import EventRecovery
from stripe_inbox._reconciler.progress import Reconciliations
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point
from stripe_inbox._verify.daily import check_payments

_RESERVE_MILLIS = 60_000  # for the page in hand, and the report


def reconciler_of(
    runtime: Runtime, deployment: Deployment, manifest: Manifest, *, dry_run: bool = False
) -> Reconciler:
    return Reconciler(
        runtime.stripe,
        EventRecovery(runtime.inbox, runtime.reader, runtime.clock, runtime.telemetry, dry_run),
        Reconciliations(runtime.control),
        runtime.settings,
        manifest,
        deployment,
        runtime.clock,
        runtime.random,
        runtime.telemetry,
    )


def build(runtime: Runtime, address: str | None = None) -> LambdaHandler:
    def reconcile(event: Any, context: Any) -> None:
        def has_time() -> bool:
            return bool(context.get_remaining_time_in_millis() > _RESERVE_MILLIS)

        # Read each time: a deploy that changes only the handlers leaves this Lambda warm.
        deployment = Deployment.from_dict(runtime.recorded(DEPLOYMENT_PARAMETER, address))
        manifest = Manifest.from_dict(runtime.recorded(MANIFEST_PARAMETER, address))
        reconciler_of(runtime, deployment, manifest).reconcile(scheduled=True, has_time=has_time)
        check_payments(runtime.books(manifest, has_time=has_time), runtime.telemetry)

    return reconcile


handler = entry_point(build)
