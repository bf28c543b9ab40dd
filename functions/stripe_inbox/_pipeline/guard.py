"""The consumer's guard: it holds an operation whose keys would no longer stop a repeat.

A held operation fails before its handler runs, until the change is undone or a person releases it.
`Memory` finds the changes that a manifest shows, such as a new name or store. This module finds
those that need the app's code or its database: a changed `key=`, and keys that are gone. It
compares with the operation's precedent, a recent event whose key is known to have committed.

Whatever costs a request to AWS is done once for each operation in a process. Where the guard cannot
tell, it holds nothing.
"""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NoReturn

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.event import Event, Owners
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import Clock, from_millis
from stripe_inbox._core.manifest import TRACKER, OperationOutline
from stripe_inbox._core.outside import noting_requests
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._keys import Claim, KeyStore, conflicts
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.memory import Memory
from stripe_inbox._keys.remembered import Precedent
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.thin import Body
from stripe_inbox.errors import OperationHeldError, StripeUnavailableError

_RENEW_AFTER = timedelta(days=1)  # long before the precedent's row expires
# What a date or a time is written with: numbers, an hour, week or quarter after one, and months.
_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_DATE_PART = re.compile(rf"(?<!\w)(\d+([-#]?[TWQ]\d+)?|({_MONTHS})\b)", re.IGNORECASE)


@dataclass(frozen=True)
class Guard:
    app: App
    memory: Memory
    reader: InboxReader
    clock: Clock
    telemetry: Telemetry
    _compared: set[str] = field(default_factory=set)  # operations that match their precedent
    _noted: set[str] = field(default_factory=set)  # operations that have committed in this process

    def require_unchanged(
        self, attempt: Attempt, spec: OperationSpec, store: KeyStore, key: OperationKey
    ) -> None:
        """Raise `OperationHeldError` if the operation has changed so that its keys miss.

        Call this before the key is claimed.
        """
        app, operation = self.app.manifest(), spec.outline
        is_new_here = spec.name != TRACKER and spec.name not in self._compared
        if is_new_here:
            self.memory.refresh(app)
        self.memory.require_safe(spec.name, app, store, attempt.lease.until)
        if not is_new_here:
            return
        for whose in _relies_on(operation):
            each = self.memory.recall(whose)
            is_here = store.identity() in each.stores
            if is_here and each.precedent and store.was_emptied(from_millis(each.precedent.at)):
                _hold(operation, conflicts.lost_keys(spec.name, whose))
        own = self.memory.recall(operation.key_name)
        if own.precedent and not operation.group:  # a `grants` brings its own keys
            changed_object = conflicts.changed_object(operation, own)
            if changed_object and not own.precedent.is_about_same_kind(key.text):
                _hold(operation, changed_object)
            if self._gives_another_key(attempt, spec, own.precedent.event_id):
                _hold(operation, conflicts.changed_key(spec.name, own.precedent.event_id))
        self._compared.add(spec.name)

    def require_keys(self, operation: OperationOutline, store: KeyStore, claim: Claim) -> None:
        """Raise `OperationHeldError` if the store has lost the keys that the operation had.

        Call this each time a key is claimed, since a table can be emptied under a warm consumer.
        """

        def had_keys(whose: str) -> bool:
            each = self.memory.recall(whose)
            return bool(each.precedent or each.imported) and store.identity() in each.places

        for whose in _relies_on(operation) if operation.name != TRACKER else ():
            if (whose == operation.key_name or had_keys(whose)) and claim.finds_no_keys_of(whose):
                self.memory.refresh(self.app.manifest())  # a person may have released it
                # Ask again, since another worker may have just committed the very first key.
                if had_keys(whose) and claim.finds_no_keys_of(whose):
                    _hold(operation, conflicts.lost_keys(operation.name, whose))

    def note_key(
        self, attempt: Attempt, operation: OperationOutline, key: OperationKey, at: datetime
    ) -> None:
        """Make this event the operation's precedent, if the last one is old or of another form.

        Call this once the key is known to have committed.
        """
        old = self.memory.recall(operation.key_name).precedent
        if operation.name == TRACKER or (old and operation.name in self._noted):
            return
        types, by_grants = set(operation.types), operation.group is not None
        new = Precedent.of(attempt.row, key.text, at, types, by_grants=by_grants)
        is_alike = old and (old.types, old.by_grants) == (new.types, new.by_grants)
        try:
            if not (old and is_alike) or at - from_millis(old.at) > _RENEW_AFTER:
                self.memory.note_precedent(operation.name, self.app.manifest(), new)
        except Exception as error:  # the commit stands, and the next one tries again
            self.telemetry.error("not remembered", error, operation=operation.name)
        else:
            self._noted.add(operation.name)

    def _gives_another_key(self, attempt: Attempt, spec: OperationSpec, event_id: str) -> bool:
        """Run today's `key=` on an event that was handled, and compare it with the key it had.

        A key that reads Stripe, a database, the clock or a random number may differ with no change
        of code. So the function must make no request, must agree with itself, and must differ in
        more than what could be a date.
        """
        operation, row = spec.outline, self.reader.get(event_id)
        if row is None or row.body is None or not operation.takes(row.type):
            return False
        names = (operation.name, operation.key_name, *self.memory.recall(operation.key_name).names)
        records = filter(None, map(row.operations.get, names))
        if not (before := next((each.key for each in records if each.key), None)):
            return False
        requests: list[object] = []

        def refuse(*request: object) -> NoReturn:
            requests.append(request)
            raise StripeUnavailableError("Stripe is not asked about an event that was handled.")

        stripe = replace(attempt.body.stripe, pace=refuse)
        body = Body(payload.decompress(row.body), stripe, self.clock)

        def event() -> Event:
            envelope = body.as_snapshot() if operation.facts else body.as_sent()
            return Event(envelope, stripe, Owners(self.app.owner))

        def key() -> str:
            return OperationKey.of(operation.key_name, call(spec.key, event())).text

        def is_passed_over() -> bool:
            with suppress(Exception):
                return not all(call(condition, event()) for condition in spec.conditions)
            return False

        try:
            with noting_requests() as reads:
                now = key()
            differs = _DATE_PART.sub("0", now) != _DATE_PART.sub("0", before) and now == key()
        except Exception:  # today's code need not work on that event
            return False
        return differs and not requests and not reads and not is_passed_over()


def _relies_on(operation: OperationOutline) -> list[str]:
    """The names whose keys stop this operation's repeats. A refund needs its purchase's too."""
    purchase = [operation.group] if operation.group else []
    return list(dict.fromkeys([*operation.key_names, *purchase]))


def _hold(operation: OperationOutline, reason: str) -> NoReturn:
    raise OperationHeldError(conflicts.with_release(reason, operation))
