"""The audit Lambda, which serves GET /events and GET /events/{id}."""

from stripe_inbox import _audit
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point


def build(runtime: Runtime) -> LambdaHandler:
    return _audit.endpoint(runtime)


handler = entry_point(build)
