"""A `grants` with only its own operations around it: no inbox, no store and no HTTP.

An event takes well under a millisecond here, so a test can try every order of a history.
"""

import json
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

from stripe._encode import _api_encode

from stripe_inbox import App, billing
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation, result_json
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.ledger_format import StoredLedgers, state_name
from stripe_inbox._payments.shares import shares_of
from stripe_inbox.errors import ObjectDeletedError, RetryLater, Skip
from stripe_inbox.testing import FakeStripe
from stripe_inbox.testing._fake_stripe import ApiRequest, _nested

_CUT_OVER = datetime(2019, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class DirectGateway(StripeGateway):
    fake: FakeStripe | None = None

    def _request(self, method, path, parameters, query=None):
        sent = _nested(urlencode(list(_api_encode(parameters))))
        headers = {"authorization": f"Bearer {self.fake.api_key}"}
        reply = self.fake._answer(ApiRequest(method.upper(), path, sent, headers))
        if reply.status == 404:
            raise ObjectDeletedError(path)
        assert reply.status == 200, reply.body
        return reply.body


class MemoryClaim:
    def __init__(self, states, commits):
        self._states, self._commits, self.written = states, commits, {}
        self._read = set()

    def read_state(self, name, format=1):
        self._read.add(name)
        return self._states.get(name)

    def peek_state(self, name):
        return self._states.get(name)

    def write_state(self, name, state, format=1):
        assert name in self._read
        self.written[name] = state

    def commits(self, key_ids):
        return {each: self._commits[each] for each in key_ids if each in self._commits}


def lot_sums(changes, *, may_be_negative=False):
    """By `(id, product, starts_at, expires_at)`, as a user's table would add them up."""
    sums, described = Counter(), {}
    for change in changes:
        assert sum(lot.amount for lot in change.lots) == change.amount
        assert len({lot.id for lot in change.lots}) == len(change.lots) > 0
        for lot in change.lots:
            key = (lot.id, lot.product, lot.starts_at, lot.expires_at)
            assert described.setdefault(lot.id, (change.owner, key)) == (change.owner, key)
            assert type(lot.amount) is int
            assert lot.amount != 0
            sums[key] += lot.amount
            assert may_be_negative or sums[key] >= 0
    return {key: amount for key, amount in sums.items() if amount}


class Bench:
    def __init__(self, fake, worth, **options):
        self._gateway = DirectGateway(lambda: fake.api_key, fake=fake)
        self.deploy(worth, **options)
        self.forget()

    def deploy(self, worth, **options):
        self._app = App()
        billing.grants(self._app, "credits", worth=worth, **options)(self._move)

    def forget(self):
        """Start again, as if no event had arrived."""
        self.changes, self._staged, self._states, self._commits = [], [], {}, {}
        self._waiting = deque()

    def deliver(self, *events):
        """After each event, those that had asked to be run later get another turn."""
        for event in events:
            self._waiting.appendleft(Envelope.parse(json.dumps(event).encode()))
            for _ in range(len(self._waiting)):
                envelope = self._waiting.popleft()
                try:
                    self._consume(envelope)
                except RetryLater:
                    self._waiting.append(envelope)

    def held(self):
        """Each owner's credits, leaving out those who have none."""
        assert not self._waiting
        totals = Counter()
        for change in self.changes:
            totals[change.owner] += change.amount
        return {owner: total for owner, total in totals.items() if total}

    def lots(self):
        """The sum of each lot that holds something. No lot may have been below zero on the way."""
        return lot_sums(self.changes)

    def lines(self, payment):
        """The credits that each bought line holds. No public name shows these."""
        ledger = StoredLedgers.load(self._states.get(state_name(payment))).ledger_of(["credits"])
        held = shares_of(payment, ledger).lines
        return [held[each.id] for each in ledger.purchase.lines if each.is_bought] if held else []

    def _consume(self, envelope):
        answers = {}
        for spec in self._app.operations.values():
            if not spec.outline.takes(envelope.type):
                continue
            event = Event(envelope, self._gateway, None, answers)
            if all(condition(event) for condition in spec.conditions):
                key = OperationKey.of(spec.outline.key_name, spec.key(event))
                if key.id not in self._commits:
                    with suppress(Skip):
                        self._run(spec, key, event)

    def _run(self, spec, key, event):
        claim, self._staged = MemoryClaim(self._states, self._commits), []
        result = spec.handler(event, Operation(key, claim, None, [], (), None, lambda: _CUT_OVER))
        owners = [change.owner for change in self._staged]
        assert len(owners) == len(set(owners)), "one event calls the function once for an owner"
        self._commits[key.id] = Commit(event.id, _CUT_OVER, result_json(result))
        self._states |= claim.written
        self.changes += self._staged

    def _move(self, change, op):
        self._staged.append(change)
