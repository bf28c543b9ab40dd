"""CloudFormation's question before it changes the consumer: may this app run on this inbox?"""

import json
from typing import Any

import urllib3

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.settings import MANIFEST_PARAMETER, Manifest, parameter_path
from stripe_inbox._runtime import Handler, Runtime, entry_point

_LONGEST_REASON = 3000  # the whole answer may take 4 KB


def refusal(runtime: Runtime, app: Manifest, address: str) -> str | None:
    """Why the app should not replace the one recorded under "<stack>/<inbox>", if it should not."""
    ssm = runtime.session.client("ssm", config=PATIENT)
    try:
        recorded = ssm.get_parameter(Name=parameter_path(address, MANIFEST_PARAMETER))
        deployed = Manifest.from_dict(json.loads(recorded["Parameter"]["Value"]))
    except ssm.exceptions.ParameterNotFound:
        deployed = None
    conflicts = runtime.memory.introduce(app, deployed)
    # Keys are imported for the operations that are deployed, so a paused inbox takes any app.
    return (
        " ".join(conflicts.values()) if conflicts and not runtime.control.pauses().active else None
    )


def build(runtime: Runtime) -> Handler:
    def preflight(request: Any, context: Any) -> None:
        reason = None
        try:
            if request["RequestType"] != "Delete":
                app = Manifest.from_dict(json.loads(request["ResourceProperties"]["App"]))
                reason = refusal(runtime, app, runtime.settings.name)
        except Exception as error:  # the consumer asks again, and a rollback must never be stuck
            runtime.telemetry.error("not checked", error)
        answer = {
            **{name: request[name] for name in ("StackId", "RequestId", "LogicalResourceId")},
            "PhysicalResourceId": request.get("PhysicalResourceId", "preflight"),
            "Status": "FAILED" if reason else "SUCCESS",
            "Reason": (reason or "")[:_LONGEST_REASON],
        }
        # The URL is signed for a request with no content type.
        headers = {"content-type": ""}
        urllib3.request(
            "PUT", request["ResponseURL"], body=json.dumps(answer), headers=headers, timeout=5
        )

    return preflight


handler = entry_point(build)
