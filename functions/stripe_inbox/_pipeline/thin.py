"""An attempt's event, as it was sent or as a trigger needs it.

A thin event carries no object. A trigger sees it as the snapshot event of the same change, with the
object as Stripe has it now.
"""

from dataclasses import dataclass, field, replace

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import API_VERSION, StripeGateway
from stripe_inbox._clients.stripe_reads import Answers
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import is_thin, snapshot_twin


@dataclass
class Body:
    """One attempt's event. Each run of the user's code gets a copy of its own."""

    stored: bytes
    stripe: StripeGateway
    clock: Clock
    answers: Answers = field(default_factory=dict)
    """All that Stripe has answered in this attempt."""

    def __post_init__(self) -> None:
        self._began = int(self.clock.now().timestamp())  # no answer is older than this

    def as_sent(self) -> Envelope:
        return Envelope.parse(self.stored)

    def as_snapshot(self) -> Envelope:
        """The event with its object, which for a thin event is read from Stripe."""
        if not is_thin((sent := self.as_sent()).type):
            return sent
        found = Event(sent, self.stripe, answers=self.answers)._subject
        about = {"type": snapshot_twin(sent.type), "api_version": API_VERSION}
        document = sent.document | about | {"data": {"object": found}}
        return replace(sent, type=about["type"], document=document, read_at=self._began)
