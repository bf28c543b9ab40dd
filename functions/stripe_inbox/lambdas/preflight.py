"""The preflight Lambda, which fails a deploy whose app could repeat work that was done.

CloudFormation calls it before it changes the consumer.
"""

import json
from hashlib import sha256
from typing import Any

from stripe_inbox._clients import PATIENT, cloudformation
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import MANIFEST_PARAMETER, parameter_path
from stripe_inbox._keys.first_deployed import note_deploy
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point

_REPLACED = "replaced_app"  # the item with the digest of the app that the last deploy replaced


def refusal(runtime: Runtime, app: Manifest, address: str) -> str | None:
    """Why the app should not replace the one recorded under "<stack>/<inbox>", if it should not."""
    ssm = runtime.session.client("ssm", config=PATIENT)
    try:
        recorded = ssm.get_parameter(Name=parameter_path(address, MANIFEST_PARAMETER))
        values = json.loads(recorded["Parameter"]["Value"])
    except ssm.exceptions.ParameterNotFound:
        values = None
    deployed = Manifest.from_dict(values) if values else None
    # The release that brought the memory also brought `retired`.
    runtime.memory.catch_up(app, deployed, is_kept=not values or "retired" in values)
    note_deploy(runtime.control, app, deployed)

    # A rollback must never be stuck, and it may begin before or after the new app is recorded.
    replaced = (runtime.control.read(_REPLACED) or {}).get("text")
    is_rollback = app == deployed or _digest(app) == replaced
    conflicts = {} if is_rollback else runtime.memory.conflicts(app)
    # Keys are imported for the operations that are deployed, so a paused inbox takes any app.
    if conflicts and not runtime.control.pauses().active:
        return " ".join(conflicts.values())
    if deployed and deployed != app:
        runtime.control.revise(_REPLACED, lambda _: _digest(deployed))
    return None


def _digest(app: Manifest) -> str:
    return sha256(json.dumps(app.to_dict(), sort_keys=True).encode()).hexdigest()


def build(runtime: Runtime) -> LambdaHandler:
    def preflight(request: Any, context: Any) -> None:
        reason = None
        try:
            if request["RequestType"] != "Delete":
                app = Manifest.from_dict(json.loads(request["ResourceProperties"]["App"]))
                reason = refusal(runtime, app, runtime.settings.name)
        except Exception as error:  # the consumer asks again, and a rollback must never be stuck
            runtime.telemetry.error("not checked", error)
        cloudformation.answer(request, "preflight", reason)

    return preflight


handler = entry_point(build)
