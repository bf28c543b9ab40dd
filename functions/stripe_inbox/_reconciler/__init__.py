"""The reconciler, which stores the events that Stripe lists but never delivered here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import ceil
from random import Random

from stripe_inbox._clients.endpoints import DESTINATIONS, ENDPOINTS, Endpoint, Endpoints
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import PAGE_SECONDS, Json, OutOfTimeError, Pages, StripeGateway
from stripe_inbox._core.clock import Clock, from_millis
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._core.settings import Deployment, Settings
from stripe_inbox._reconciler.events import CatchUp, EventRecovery
from stripe_inbox._reconciler.progress import Lap, ReconcilerRun, Reconciliations, RunState
from stripe_inbox._reconciler.same_account import require_same_account
from stripe_inbox._reconciler.subscribed import unsent_types
from stripe_inbox._reconciler.twins import Twins
from stripe_inbox.errors import (
    ObjectDeletedError,
    StripeInboxError,
    StripeRequestError,
    StripeUnavailableError,
)

# A scheduled run leaves out events newer than this, since their deliveries may be on their way.
LEFT_TO_STRIPE = timedelta(minutes=5)
_GAP_SHOWN_FOR = timedelta(days=1)
# Each run reads only a share of the connected accounts. Reading all of them every hour would use up
# Stripe's read allowance.
_FEWEST_ACCOUNTS_A_RUN = 5
_RUNS_A_LAP = 72
_TYPES_NAMED = 10
_REFUSALS = (StripeRequestError, ObjectDeletedError)
_NO_THIN = (
    "Thin events are not reconciled. If this inbox gets any, let the API key read event "
    "destinations."
)
_NO_CONNECT = (
    "Connected accounts are not reconciled. If this inbox gets Connect events, let the API key "
    "read webhook endpoints and accounts."
)


@dataclass(frozen=True)
class Reconciler:
    stripe: StripeGateway
    recovery: EventRecovery
    store: Reconciliations
    settings: Settings
    app: Manifest
    deployment: Deployment
    clock: Clock
    random: Random
    telemetry: Telemetry

    def reconcile(
        self, *, scheduled: bool, has_time: Callable[[], bool] = lambda: True
    ) -> ReconcilerRun:
        """Read Stripe's events from the checkpoint on, store the missing ones, and report the run.

        A run that is not scheduled reads up to now, and every connected account.
        """
        run, last = ReconcilerRun(at=self.clock.now(), scheduled=scheduled), self.store.last_run()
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

    def _read(self, run: ReconcilerRun, has_time: Callable[[], bool]) -> None:
        since = self.recovery.reader.cut_over(self.settings)
        until = (run.at - LEFT_TO_STRIPE if run.scheduled else run.at).replace(microsecond=0)
        if until < since:
            run.notes.append(f"Nothing is read before the cut-over, {since:%F %T}Z.")
            return
        stripe = replace(self.stripe, timeout=PAGE_SECONDS)
        pages = Pages(stripe, self.clock, self.random, has_time)
        catch_up = CatchUp(pages, self.recovery, self.store, self.settings, self.clock, run)
        # `dev` has no endpoint: its forwarder may bring any kind of event, of any account.
        listed = Endpoints([], {}) if self.deployment.forwarder else Endpoints.read(pages)
        ours = listed.of(self.deployment)
        if not (ours or self.deployment.forwarder):
            require_same_account(pages, self.recovery.reader)
        twins = self._twins(pages, None, [each for each in ours if each.own])
        catch_up.read(None, twins, since, until)
        if DESTINATIONS in listed.refusals:
            run.notes.append(_NO_THIN)
        elif not twins.thin_types and (thin := list(filter(is_thin, self.app.types))):
            run.notes.append(
                f"No destination sends {', '.join(thin)}. Run `stripe-inbox setup --thin`."
            )
        run.notes += self._about_unsent_types([each for each in ours if each.own])

        if ENDPOINTS in listed.refusals:
            run.notes.append(_NO_CONNECT)
        connect = [each for each in ours if each.connect]
        if not (connect or self.deployment.forwarder):
            return  # the app was never meant to see those accounts' events
        try:
            for account in (
                self._next_in_turn(pages) if run.scheduled else pages.all("/v1/accounts")
            ):
                twins = self._twins(pages, account["id"], connect)
                self._read_connected(catch_up, account, twins, since, until)
        except _REFUSALS:
            run.notes.append(_NO_CONNECT)

    def _about_unsent_types(self, endpoints: Sequence[Endpoint]) -> Iterator[str]:
        """Yield a note if the app handles event types that the endpoints do not send.

        A new handler or an upgrade can add types, and Stripe sends them only after `setup`.
        """
        if not endpoints:
            return
        is_thin_only = all(each.thin for each in endpoints)
        unsent = [
            name for name in unsent_types(self.app, endpoints) if is_thin_only or not is_thin(name)
        ]
        if unsent:
            flags = " --thin" * is_thin_only + " --eventbridge" * all(
                each.source for each in endpoints
            )
            yield (
                f"Stripe does not send {', '.join(unsent[:_TYPES_NAMED])}"
                f"{' and more' * (len(unsent) > _TYPES_NAMED)} to this inbox. "
                f"Run `stripe-inbox setup{flags}`."
            )

    def _twins(self, pages: Pages, account: str | None, endpoints: Sequence[Endpoint]) -> Twins:
        is_forwarded = self.deployment.forwarder is not None
        return Twins(self.app, endpoints, is_forwarded, account, pages, self.recovery.reader)

    def _next_in_turn(self, pages: Pages) -> Iterator[Json]:
        """Yield this run's share of the connected accounts, going on from where the last run
        stopped.

        The stored place moves past an account only once that has been read.
        """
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
        self, catch_up: CatchUp, account: Json, twins: Twins, since: datetime, until: datetime
    ) -> None:
        connected_at = from_millis(int(account.get("created") or 0) * 1000)
        try:
            catch_up.read(account["id"], twins, max(since, connected_at), until)
        except _REFUSALS as error:  # one account must not strand those behind it
            self.telemetry.error("not reconciled", error, account=account["id"])
            _fail(catch_up.run, StripeRequestError(f"For {account['id']}: {error}"))
        else:
            catch_up.run.connected_accounts += 1

    def _report(self, run: ReconcilerRun) -> None:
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


def _fail(run: ReconcilerRun, error: BaseException) -> None:
    run.state, run.error_class = RunState.FAILED, type(error).__name__
    run.error = str(error) if isinstance(error, StripeInboxError) else None
