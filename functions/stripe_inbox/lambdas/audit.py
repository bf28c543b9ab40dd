"""The audit Lambda, which serves GET /events and GET /events/{id}."""

from stripe_inbox import _audit
from stripe_inbox._runtime import Handler, Runtime, entry_point


def build(runtime: Runtime) -> Handler:
    return _audit.endpoint(runtime)


handler = entry_point(build)
