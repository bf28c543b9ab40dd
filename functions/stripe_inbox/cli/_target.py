"""The inbox that a command is about."""

from dataclasses import dataclass
from functools import cached_property
from random import SystemRandom

from stripe_inbox._clients import THREADS
from stripe_inbox._clients.answers import refuse_other_answers
from stripe_inbox._clients.deployments import find_inbox, new_session
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import SystemClock
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import DEFAULT_STACK, Deployment
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import Row
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._runtime import Runtime
from stripe_inbox.cli._output import log_problems
from stripe_inbox.errors import StripeInboxError


@dataclass(frozen=True)
class Target:
    stack: str
    name: str
    deployment: Deployment
    manifest: Manifest
    runtime: Runtime

    @property
    def mode(self) -> str:
        return "live" if self.deployment.settings.livemode else "test"

    @property
    def label(self) -> str:
        return f"the {self.mode} inbox {self.stack}/{self.name}"

    @property
    def search(self) -> InboxSearch:
        return InboxSearch(self.runtime.reader)

    @property
    def subjects(self) -> Subjects:
        return Subjects(self.search, Links(self.runtime.control))

    @cached_property
    def books(self) -> Books:
        return self.runtime.books(self.manifest, reads_sql=True)

    def row(self, row_id: str) -> Row:
        row = self.search.find(row_id.strip())
        if row is None:
            raise StripeInboxError(
                f"There is no event {row_id} in {self.label}. It never arrived, or has expired. "
                "Look for it with `stripe-inbox events list`."
            )
        return row


def find_target(stack: str | None, inbox: str | None = None) -> Target:
    stack, session = stack or DEFAULT_STACK, new_session()
    refuse_other_answers(session)
    name, deployment, manifest = find_inbox(session, stack, inbox)
    telemetry = Telemetry(deployment.settings.name, log_problems)
    runtime = Runtime(
        deployment.settings, session, SystemClock(), SystemRandom(), telemetry, THREADS
    )
    return Target(stack, name, deployment, manifest, runtime)
