"""Whatever Stripe lists, and never delivered here, goes into the inbox."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import ceil
from random import Random

from stripe_inbox._clients.endpoints import endpoints_at
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import PAGE_SECONDS, Json, OutOfTimeError, Pages, StripeGateway
from stripe_inbox._core.clock import EPOCH, Clock, from_millis
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._core.settings import Deployment, Settings
from stripe_inbox._reconciler.events import CatchUp, Recovery
from stripe_inbox._reconciler.progress import Lap, Reconciliations, Run, RunState
from stripe_inbox.errors import (
    ObjectDeletedError,
    StripeInboxError,
    StripeRequestError,
    StripeUnavailableError,
)

LEFT_TO_STRIPE = timedelta(minutes=5)  # by a scheduled run: these deliveries are on their way
_GAP_SHOWN_FOR = timedelta(days=1)
# Reading every connected account every hour would use up Stripe's read allowance.
_FEWEST_ACCOUNTS_A_RUN = 5
_RUNS_A_LAP = 72
_REFUSALS = (StripeRequestError, ObjectDeletedError)


@dataclass(frozen=True)
class Reconciler:
    stripe: StripeGateway
    recovery: Recovery
    store: Reconciliations
    settings: Settings
    patterns: Sequence[str]
    deployment: Deployment
    clock: Clock
    random: Random
    telemetry: Telemetry

    def reconcile(self, *, scheduled: bool, has_time: Callable[[], bool] = lambda: True) -> Run:
        """A run that is not scheduled reads up to now, and every connected account."""
        run, last = Run(at=self.clock.now(), scheduled=scheduled), self.store.last_run()
        if last and last.gap and run.at - last.gap.found_at < _GAP_SHOWN_FOR:
            run.gap = last.gap
        try:
            if self.stripe.has_key:
                self._read(run, has_time)
            else:
                run.state = RunState.OFF
        except OutOfTimeError:
            run.state = RunState.FAILED if run.error_class else RunState.BEHIND
        except (*_REFUSALS, StripeUnavailableError) as error:
            _fail(run, error)
        except BaseException as error:  # an interrupted run must not be recorded as complete
            _fail(run, error)
            raise
        finally:
            self._report(run)
        return run

    def _read(self, run: Run, has_time: Callable[[], bool]) -> None:
        if thin := [pattern for pattern in self.patterns if is_thin(pattern)]:
            run.notes.append(f"Thin events are not reconciled: {', '.join(thin)}.")
        since = self.recovery.reader.cut_over(self.settings)
        until = (run.at - LEFT_TO_STRIPE if run.scheduled else run.at).replace(microsecond=0)
        if until < since:
            run.notes.append(f"Nothing is read before the cut-over, {since:%F %T}Z.")
            return
        stripe = replace(self.stripe, timeout=PAGE_SECONDS)
        pages = Pages(stripe, self.clock, self.random, has_time)
        catch_up = CatchUp(
            pages, self.recovery, self.store, self.settings, self.clock, self.patterns, run
        )
        catch_up.read(None, since, until)
        try:
            if first := self._connect_began(pages):
                accounts = self._next_in_turn(pages) if run.scheduled else pages.all("/v1/accounts")
                for account in accounts:
                    self._read_connected(catch_up, account, since, until, first)
        except _REFUSALS:
            run.notes.append(
                "Connected accounts are not reconciled. If this inbox gets Connect events, let "
                "the API key read webhook endpoints and accounts."
            )

    def _connect_began(self, pages: Pages) -> datetime | None:
        """Until it had a Connect endpoint, the app was not meant to see those accounts' events."""
        if self.deployment.forwarder:
            return EPOCH  # it brings both kinds
        endpoints = endpoints_at(self.deployment.webhook_url, pages.all("/v1/webhook_endpoints"))
        return min((each.created for each in endpoints if each.connect), default=None)

    def _next_in_turn(self, pages: Pages) -> Iterator[Json]:
        """This run's share of the accounts. The lap moves past one only once it has been read."""
        lap = self.store.lap()
        share = max(_FEWEST_ACCOUNTS_A_RUN, ceil(max(lap.visited, lap.last_length) / _RUNS_A_LAP))
        try:
            for place, account in enumerate(pages.all("/v1/accounts", after=lap.after)):
                if place == share:
                    return
                yield account
                lap = replace(lap, after=account["id"], visited=lap.visited + 1)
                self.store.save_lap(lap)
        except _REFUSALS:
            if lap.after is None:
                raise
            # The account that marked our place has left the platform.
        self.store.save_lap(Lap(last_length=lap.visited))

    def _read_connected(
        self, catch_up: CatchUp, account: Json, since: datetime, until: datetime, first: datetime
    ) -> None:
        connected_at = from_millis(int(account.get("created") or 0) * 1000)
        try:
            catch_up.read(account["id"], max(since, connected_at), until, first)
        except _REFUSALS as error:  # one account must not strand those behind it
            self.telemetry.error("not reconciled", error, account=account["id"])
            _fail(catch_up.run, StripeRequestError(f"For {account['id']}: {error}"))
        else:
            catch_up.run.connected_accounts += 1

    def _report(self, run: Run) -> None:
        if run.state is not RunState.OFF:
            self.recovery.count_unfinished(run)
        checkpoint = self.store.checkpoint(None)
        run.read_until = checkpoint.read_until if checkpoint else None
        if self.recovery.dry_run:
            return
        self.store.save_run(run)
        log = self.telemetry.warning if run.trouble or run.gap else self.telemetry.info
        log(
            "reconciler off" if run.state is RunState.OFF else "reconciled",
            {
                Metric.RECONCILER_HEALTHY: int(not run.trouble),
                Metric.RECONCILER_ON: int(run.state is not RunState.OFF),
                Metric.RECONCILER_GAP: int(run.gap is not None),
                Metric.DELIVERED_UNFINISHED: run.unfinished,
            },
            state=run.state.value,
            checked=run.checked,
            recovered=run.recovered,
            gap=run.view()["gap"],
            error_class=run.error_class,
        )


def _fail(run: Run, error: BaseException) -> None:
    run.state, run.error_class = RunState.FAILED, type(error).__name__
    run.error = str(error) if isinstance(error, StripeInboxError) else None
