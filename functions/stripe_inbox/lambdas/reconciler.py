"""The schedule: one reconciliation an hour. It never imports the user's code."""

import json
from typing import Any

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    Manifest,
    parameter_path,
)
from stripe_inbox._reconciler import Reconciler
from stripe_inbox._reconciler.events import Recovery
from stripe_inbox._reconciler.progress import Reconciliations
from stripe_inbox._runtime import Handler, Runtime, entry_point

_RESERVE_MILLIS = 60_000  # for the page in hand, and the report


def reconciler_of(
    runtime: Runtime, deployment: Deployment, manifest: Manifest, *, dry_run: bool = False
) -> Reconciler:
    return Reconciler(
        runtime.stripe,
        Recovery(runtime.inbox, runtime.reader, runtime.clock, runtime.telemetry, dry_run),
        Reconciliations(runtime.control),
        runtime.settings,
        manifest.types,
        deployment,
        runtime.clock,
        runtime.random,
        runtime.telemetry,
    )


def build(runtime: Runtime, address: str | None = None) -> Handler:
    """`address` is "<stack>/<inbox>", which on AWS is the inbox's name."""
    ssm = runtime.session.client("ssm", config=PATIENT)

    def recorded(parameter: str) -> Any:
        name = parameter_path(address or runtime.settings.name, parameter)
        return json.loads(ssm.get_parameter(Name=name)["Parameter"]["Value"])

    def reconcile(event: Any, context: Any) -> None:
        # Read each time: a deploy that changes only the handlers leaves this Lambda warm.
        deployment = Deployment.from_dict(recorded(DEPLOYMENT_PARAMETER))
        manifest = Manifest.from_dict(recorded(MANIFEST_PARAMETER))
        reconciler_of(runtime, deployment, manifest).reconcile(
            scheduled=True,
            has_time=lambda: bool(context.get_remaining_time_in_millis() > _RESERVE_MILLIS),
        )

    return reconcile


handler = entry_point(build)
