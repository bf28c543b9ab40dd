"""Checks that the inbox itself is at work."""

import json
from datetime import timedelta

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import PROBE_TYPE
from stripe_inbox._core.monitoring import Alarm
from stripe_inbox._inbox.overview import ArrivalCounts
from stripe_inbox._oncall.status import held_operations, is_sweeper_silent, read_health
from stripe_inbox._pipeline.admit import Source, admit
from stripe_inbox._reconciler.progress import Reconciliations, RunState, is_silent
from stripe_inbox.cli._doctor.checks import STORE_KEY, CheckResult, CheckResults, Checks, Level
from stripe_inbox.cli._samples import new_id
from stripe_inbox.cli._send import deliver

_ROUND_TRIP = timedelta(seconds=30)
_POLL_SECONDS = 0.25


class InboxChecks(Checks):
    def operations(self) -> CheckResults:
        runtime = self._runtime
        health = read_health(runtime.reader, runtime.control, runtime.clock.now())
        for conflict in held_operations(runtime.memory, self._target.manifest, health).values():
            yield CheckResult(Level.FAILED, conflict, "Its events wait until then.")

    def sweeper(self) -> CheckResults:
        runtime = self._runtime
        last = ArrivalCounts(runtime.control, runtime.reader).last_sweep()
        message = f"It last ran at {last:%F %R}Z." if last else "It has not run yet."
        if is_sweeper_silent(last, runtime.reader, self._settings.timing, runtime.clock.now()):
            remedy = f"Long retries have stopped. See {Alarm.SILENT_SWEEPER.runbook}"
            yield CheckResult(Level.FAILED, message, remedy)
        else:
            yield CheckResult(Level.OK if last else Level.SKIPPED, message)

    def reconciler(self) -> CheckResults:
        run = Reconciliations(self._runtime.control).last_run()
        try_it = "Run `stripe-inbox reconcile`."
        if not self._runtime.stripe.has_key:
            yield CheckResult(
                Level.WARNING, "It is off: missed events are not recovered.", STORE_KEY
            )
        elif run is None or run.state is RunState.OFF:
            yield CheckResult(Level.SKIPPED, "It has not run with this API key yet.")
        elif is_silent(run.at, self._runtime.clock.now()):
            remedy = f"Check its schedule and its log. {try_it}"
            yield CheckResult(Level.FAILED, f"It last ran at {run.at:%F %R}Z.", remedy)
        elif run.trouble:
            level = Level.FAILED if run.state is RunState.FAILED else Level.WARNING
            yield CheckResult(level, run.trouble, try_it)
        elif run.recovered:
            # No API gives an endpoint's secret, so this is the one sign here of a wrong one.
            message = f"Its last run found events that never arrived: {run.recovered}."
            remedy = "Look at the endpoint's deliveries in Stripe. The stored secret may be wrong."
            yield CheckResult(Level.WARNING, message, remedy)
        else:
            message = f"Its last run, at {run.at:%F %R}Z, is {run.state}."
            yield CheckResult(Level.OK, " ".join([message, *run.notes]))

    def round_trip(self) -> CheckResults:
        secret = next(iter(self._secrets.by_name.values()), None)
        probe_id, url = new_id("evt_probe"), self._target.deployment.webhook_url
        probe = {"id": probe_id, "type": PROBE_TYPE, "livemode": self._settings.livemode}
        body = json.dumps(probe).encode()
        if secret is not None:
            reply = deliver(url, body, secret)
            if reply.is_stored:
                yield self._follow(probe_id, "A signed event")
            else:
                message = f"{url} answered a signed event with {reply.status}."
                remedy = str(reply.body.get("message") or "Look at the ingest Lambda's log.")
                yield CheckResult(Level.FAILED, message, remedy)
        elif self._target.deployment.event_source:
            now = self._runtime.clock.now()
            admit(self._runtime.inbox, Envelope.parse(body), body, Source(), now)
            yield self._follow(probe_id, "Only Stripe can send to the bus. An event put in past it")
        else:
            yield CheckResult(Level.SKIPPED, "There is no secret to sign with.")

    def _follow(self, probe_id: str, what: str) -> CheckResult:
        if self._runtime.control.pauses().active:
            message = f"{what} was stored, but the inbox is paused."
            return CheckResult(
                Level.WARNING, message, "Run `stripe-inbox resume` when you are ready."
            )
        if self._finishes(probe_id):
            return CheckResult(Level.OK, f"{what} was stored, queued and consumed.")
        message = f"{probe_id} was stored, but not consumed in {_ROUND_TRIP.seconds} seconds."
        remedy = "Run `stripe-inbox status`, and look at the relay's and the consumer's logs."
        return CheckResult(Level.FAILED, message, remedy)

    def _finishes(self, row_id: str) -> bool:
        clock = self._runtime.clock
        deadline = clock.now() + _ROUND_TRIP
        while clock.now() < deadline:
            row = self._runtime.reader.get(row_id)
            if row and row.state.is_finished:
                return True
            clock.sleep(_POLL_SECONDS)
        return False
