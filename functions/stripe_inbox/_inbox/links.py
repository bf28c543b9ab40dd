"""Links between the objects of one payment, so that any of its ids leads to the others.

A row names the objects that its own points at, such as a refund's charge. A link in the control
table leads back from each of those, so no further index is needed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from stripe_inbox._clients.dynamodb import expressions, to_wire
from stripe_inbox._core.clock import to_millis
from stripe_inbox._inbox.control import CONTROL_FORMAT, Control

_PREFIX = "link#"
# A subscription's link has a key of its own, or its invoices would be followed as one payment.
_INVOICES = "invoices#"
_WHILE_OPEN = timedelta(days=30)  # a row's retention starts only when it has finished


@dataclass(frozen=True)
class Links:
    control: Control

    def add(self, object_id: str, related: Iterable[str]) -> None:
        dynamo, settings = self.control.dynamo, self.control.settings
        expires_at = int((dynamo.clock.now() + settings.retention + _WHILE_OPEN).timestamp())
        change = expressions(
            {"object": {object_id}, "v": CONTROL_FORMAT, "expires_at": expires_at},
            UpdateExpression="SET #v = :v, #expires_at = :expires_at ADD #objects :object",
        )
        for each in related:
            key = to_wire({"id": _PREFIX + each})
            dynamo.update({"TableName": settings.control_table, "Key": key} | change)

    def add_invoice(self, subscription: str, invoice: str, at: datetime) -> None:
        self.add(f"{to_millis(at):015} {invoice}", [_INVOICES + subscription])

    def invoices_of(self, subscription: str) -> list[str]:
        """Newest first."""
        entries = sorted(self.leading_to([_INVOICES + subscription]), reverse=True)
        return list(dict.fromkeys(each.partition(" ")[2] for each in entries))

    def leading_to(self, ids: Iterable[str]) -> set[str]:
        """The objects that name any of these."""
        items = self.control.read_many(_PREFIX + each for each in ids)
        return {each for item in items.values() for each in item["objects"]}
