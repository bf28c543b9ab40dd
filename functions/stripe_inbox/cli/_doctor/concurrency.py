"""Whether the account runs enough Lambdas at once for this inbox."""

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox.cli._doctor.checks import CheckResult, CheckResults, Checks, Level

# What may run beside the consumers: the sweeper's parts, a relay, the reconciler, two of ingest.
_OTHERS = len(SCHEDULED_PARTS) + 4
_FEWEST_CONSUMERS = 2


class ConcurrencyChecks(Checks):
    def concurrency(self) -> CheckResults:
        if (consumers := self._target.deployment.max_concurrency) is None:
            return
        account = self._runtime.session.client("lambda", config=PATIENT).get_account_settings()
        shared = account["AccountLimit"]["UnreservedConcurrentExecutions"]
        message = f"The account's Lambdas share {shared:,} runs at once"
        if consumers + _OTHERS <= shared:
            yield CheckResult(Level.OK, f"{message}, and the consumers take up to {consumers:,}.")
            return
        remedy = "Ask for more of Lambda's `Concurrent executions` in Service Quotas"
        if (room := shared - _OTHERS) >= _FEWEST_CONSUMERS:
            remedy += f", or deploy with max_concurrency={room}"
        yield CheckResult(
            Level.WARNING,
            f"{message}, so under a backlog {consumers:,} consumers can starve ingest.",
            f"{remedy}.",
        )
