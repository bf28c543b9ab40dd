"""Objects that Stripe's API returned, put as a webhook would carry them."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TYPES = {
    "charge": "charge.succeeded",
    "checkout.session": "checkout.session.completed",
    "credit_note": "credit_note.created",
    "invoice": "invoice.paid",
    "invoice_payment": "invoice_payment.paid",
    "payment_intent": "payment_intent.succeeded",
    "refund": "refund.created",
    "subscription": "customer.subscription.updated",
}
_ONLY_ON_REQUEST = ("confirmation_secret", "payments", "refunds")
_ALWAYS_WHOLE = ("plan",)
_ID = re.compile(r"(?<=_)(?=[a-z0-9]*[A-Z])[A-Za-z0-9]{14,}")
_MASKED_SECRET = re.compile(r"[A-Z_]+_PLACEHOLDER")
_MASKED_URL = re.compile(r"https://example\.com/(\w+)/PLACEHOLDER")


def objects_in(folder: Path) -> list[Json]:
    documents = (json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json")))
    return [folded(each) for each in documents if each.get("object") in TYPES]


def folded(found: Json) -> Json:
    """Expanded fields go back to ids."""

    def is_expanded(name: str, value: Any) -> bool:
        is_object = isinstance(value, dict) and {"id", "object"} <= value.keys()
        return is_object and name not in _ALWAYS_WHOLE

    return {
        name: value["id"] if is_expanded(name, value) else value
        for name, value in found.items()
        if name not in _ONLY_ON_REQUEST
    }


def another_like(found: Json, letters: Callable[[int], str]) -> Json:
    """With new ids, and random text for the masks, which would compress better than the truth."""
    renewed = cache(lambda old: old[:-8] + letters(8))
    text = _ID.sub(lambda match: renewed(match[0]), json.dumps(found))
    token = f"acct_{letters(16)}/test_{letters(110)}"  # an invoice's two links share theirs
    text = _MASKED_URL.sub(rf"https://pay.stripe.com/\1/{token}?s=ap", text)
    secret = f"{renewed(found['id'])}_secret_{letters(25)}"
    return dict(json.loads(_MASKED_SECRET.sub(secret, text)))
