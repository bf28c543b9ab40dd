"""Recovering a commit that the event's row never heard of.

A key in Postgres cannot commit together with the row in DynamoDB, so a worker can die between the
two. The next attempt must then send the commit's messages and record it, even if the operation's
`when=` is false by now, or the operation has left the app.
"""

from dataclasses import dataclass

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.user_code import call
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit, KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._pipeline import outbox
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox.errors import Skip

# An error of these kinds from `key=` means that the event is not one for it: it need not work where
# `when=` is false. Any other error may be a passing one that hides a commit, so it is raised.
_EVENT_DOES_NOT_FIT = (LookupError, TypeError, AttributeError, ValueError, Skip)


@dataclass(frozen=True)
class CommitRecovery:
    """Each method that finds a commit of this event also finishes it, and then returns True."""

    app: App
    inbox: Inbox
    attempt: Attempt

    def finds_commit_of(self, spec: OperationSpec) -> bool:
        """Look for an earlier attempt's commit of an operation that is about to run."""
        attempt, operation = self.attempt, spec.outline
        if spec.store.commits_with_row or attempt.row.attempts == 1:
            return False
        store = spec.store.open(self.inbox, self.app.secret)
        # A thin event's key may rest on a state of its object that has passed since.
        if operation.facts and is_thin(attempt.row.type):
            unsent = store.unsent(operation.key_name, attempt.row.id, attempt.lease.until)
            if any(self._look_up(operation, store, key) for key in unsent):
                return True
        if text := attempt.key_of(operation.name):
            return self._look_up(operation, store, OperationKey(operation.key_name, text))
        try:  # its worker may have died before it could record the key
            key = OperationKey.of(operation.key_name, call(spec.key, attempt.event_for(operation)))
        except _EVENT_DOES_NOT_FIT:
            return False
        return self._look_up(operation, store, key)

    def finds_commit_of_former(self, operation: OperationOutline) -> bool:
        """Look in every SQL store for the commit of an operation whose code may be gone."""
        attempt = self.attempt
        for each in (store for store in self.app.stores() if not store.commits_with_row):
            store = each.open(self.inbox, self.app.secret)
            keys = store.unsent(operation.key_name, attempt.row.id, attempt.lease.until)
            if text := attempt.key_of(operation.name):
                keys.append(OperationKey(operation.key_name, text))
            if any(self._look_up(operation, store, key) for key in keys):
                return True
        return False

    def finish(
        self, operation: OperationOutline, store: KeyStore, key: OperationKey, commit: Commit
    ) -> bool:
        """Hand over a commit's waiting messages. If it was this event's commit, record it too."""
        attempt = self.attempt
        outbox.hand_over(self.inbox, attempt.lease, store, key, commit)
        if commit.event_id != attempt.row.id:
            return False
        record = attempt.record_of_commit(operation, key, commit)
        self.inbox.write_fenced(self.inbox.commit_update(attempt.lease, record, None))
        attempt.record(record)
        return True

    def _look_up(self, operation: OperationOutline, store: KeyStore, key: OperationKey) -> bool:
        commit = store.look_up(key, self.attempt.lease.until)
        return commit is not None and self.finish(operation, store, key, commit)
