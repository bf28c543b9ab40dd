"""A stepper's audit Lambda, called directly or over loopback."""

import base64
import threading
from contextlib import contextmanager

from stripe_inbox._dev.gateway import Gateway
from stripe_inbox.lambdas import audit

CREDENTIALS = {"username": "audit", "password": "sesame"}
BROWSER = {
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "authorization": "Basic " + base64.b64encode(b"audit:sesame").decode(),
}


def audit_of(stepper):
    secret_id = stepper.settings.audit_secret_id
    stepper.secretsmanager.put_secret_value(
        SecretId=secret_id, SecretString=CREDENTIALS["password"]
    )
    handler = audit.build(stepper.runtime)
    return lambda request: handler(request, stepper.context())


@contextmanager
def served(stepper, prefix=""):
    """Yields the URL of the list."""
    with Gateway(0) as gateway:
        routes = (f"GET {prefix}/events{each}" for each in ("", "/", "/{id}"))
        routes = (*routes, f"GET {prefix}/{{path+}}")
        gateway.routes = dict.fromkeys(routes, audit_of(stepper))
        threading.Thread(target=gateway.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{gateway.url}{prefix}/events"
        finally:
            gateway.shutdown()
