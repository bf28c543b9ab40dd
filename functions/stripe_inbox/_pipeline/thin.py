"""A thin event as a trigger sees it: its snapshot twin, around the object as Stripe has it now."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import StripeGateway, sdk_api_version
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import is_thin, snapshot_twin


@dataclass
class Body:
    """One attempt's event. Each run of the user's code gets a copy of its own."""

    stored: bytes
    stripe: StripeGateway
    clock: Clock

    def as_sent(self) -> Envelope:
        return Envelope.parse(self.stored)

    def as_snapshot(self) -> Envelope:
        if not is_thin((sent := self.as_sent()).type):
            return sent
        if isinstance(self._fetched, Exception):
            raise self._fetched
        read_at, found = self._fetched
        about = {"type": snapshot_twin(sent.type), "api_version": sdk_api_version()}
        document = sent.document | about | {"data": {"object": json.loads(found)}}
        return replace(sent, type=about["type"], document=document, read_at=read_at)

    @cached_property
    def _fetched(self) -> tuple[int, str] | Exception:
        """One request serves all the operations, also when it fails."""
        read_at = int(self.clock.now().timestamp())  # what comes back is no older than this
        try:
            return read_at, json.dumps(Event(self.as_sent(), self.stripe).fetch())
        except Exception as error:
            return error
