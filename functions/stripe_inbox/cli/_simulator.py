"""The fake Stripe inside `dev --fake-stripe`, and the route by which `simulate` drives it.

It lives in `dev`'s own process, so a reload of the handlers leaves the account as it is.
"""

import json
import secrets
from contextlib import ExitStack
from datetime import UTC, datetime
from threading import Lock
from typing import Any

import stripe

from stripe_inbox._clients.api_gateway import json_response
from stripe_inbox._dev.runner import LocalStack
from stripe_inbox.cli._send import deliver
from stripe_inbox.errors import ConfigurationError, StripeInboxError
from stripe_inbox.testing._fake_stripe import FakeStripe
from stripe_inbox.testing._stripe_objects import Json

SIMULATE_PATH = "/simulate"

_FIRST_USE_AMOUNT = 1000
_SIGNATURE_SECONDS = 300


class Simulator:
    def __init__(self, account: FakeStripe, stack: LocalStack) -> None:
        self._account, self._stack, self._inbox = account, stack, stack.inbox
        self._one_at_a_time = Lock()
        self._sent: list[Json] = []

    def listen(self) -> None:
        """Make the first prices, and take steps from now on."""
        account = self._account
        account.price("basic", 1000, interval="month")
        account.price("pro", 4000, interval="month")
        account.price("pro_yearly", 40000, interval="year", product="prod_pro")
        account.price("pack", 500)
        account.price("custom", None)
        # Ids differ from run to run, since keys in the user's Postgres outlive this account.
        account._connect(self._post, id_tag=secrets.token_hex(4))
        self._stack.add_route(f"POST {SIMULATE_PATH}", self._answer)

    def _answer(self, request: Json) -> Json:
        """Take the step in a request, if it is signed. Otherwise any web page could post one."""
        body, signature = request["body"], request["headers"].get("stripe-signature", "")
        try:
            stripe.WebhookSignature.verify_header(
                body, signature, self._inbox.signing_secret, _SIGNATURE_SECONDS
            )
        except (stripe.SignatureVerificationError, TypeError):
            return json_response(400, {"message": "Use `stripe-inbox simulate`, which signs."})
        try:
            with self._one_at_a_time:
                return json_response(200, self._take(**json.loads(body)))
        except StripeInboxError as error:
            return json_response(400, {"message": str(error)})

    def _take(self, step: str, arguments: Json, lose_webhooks: bool) -> Json:
        self._sent = []
        with ExitStack() as stack:
            lost = stack.enter_context(self._account.losing_webhooks()) if lose_webhooks else []
            new_price = self._make_unknown_price(step, arguments)
            result = getattr(self._account, step)(**arguments)
        events = [
            {"id": each["id"], "type": each["type"], "object": each["data"]["object"]["id"]}
            for each in lost or self._sent
        ]
        today = f"{datetime.fromtimestamp(self._account._billing_time(), UTC):%F}"
        return {"object": result, "new_price": new_price, "events": events, "billing_date": today}

    def _make_unknown_price(self, step: str, arguments: Json) -> Json | None:
        if not (name := arguments.get("price")):
            return None
        try:
            self._account._price(name)
        except ConfigurationError:
            is_yearly = "year" in name.lower() or "annual" in name.lower()
            interval: Any = None if step == "buy" else "year" if is_yearly else "month"
            amount = _FIRST_USE_AMOUNT if arguments.get("amount") is None else None
            return self._account.price(**price_named(name), amount=amount, interval=interval)
        return None

    def _post(self, event: Json) -> None:
        body = json.dumps(event, indent=2).encode()
        reply = deliver(self._inbox.webhook_url, body, self._inbox.signing_secret)
        if not reply.is_stored:
            raise StripeInboxError(
                f"The step was taken, but the inbox answered {event['type']} with {reply.status}. "
                "See the log of `stripe-inbox dev`, then run `stripe-inbox reconcile`."
            )
        self._sent.append(event)


def price_named(name: str) -> Json:
    """A name that starts with `price_` is a price's id, and any other is its lookup key."""
    is_id = name.startswith("price_")
    return {"lookup_key": name.removeprefix("price_"), "id": name if is_id else None}
