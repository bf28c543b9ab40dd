"""Checks of the secrets, the API key and the endpoints at Stripe."""

from collections import defaultdict
from datetime import timedelta
from functools import cached_property

from stripe_inbox._clients.endpoints import DESTINATIONS, ENDPOINTS, Endpoint, Endpoints
from stripe_inbox._clients.stripe import Pages, permission_for
from stripe_inbox._core.envelope import id_of
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._reconciler.same_account import require_same_account
from stripe_inbox._reconciler.subscribed import unsent_types, wanted_types
from stripe_inbox.cli._doctor.checks import STORE_KEY, CheckResult, CheckResults, Checks, Level
from stripe_inbox.cli._doctor.permissions import Need, needs
from stripe_inbox.cli._subscribing import (
    KEY_VARIABLE,
    how_to_change_version,
    warnings_about,
    writing_gateway,
)
from stripe_inbox.errors import StripeInboxError, StripeRequestError

_PING_TAKES = timedelta(seconds=30)
_POLL_SECONDS = 0.25


class StripeChecks(Checks):
    _key_works = False

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self._runtime.stripe, self._runtime.clock, self._runtime.random)

    @cached_property
    def _listed(self) -> Endpoints:
        return Endpoints.read(self._pages) if self._key_works else Endpoints([], {})

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        """The endpoints that lead to this inbox, less any disabled one that others replace."""
        ours = self._listed.of(self._target.deployment)

        def is_replaced(old: Endpoint) -> bool:
            enabled = [e for e in ours if e.enabled and (e.own if old.own else e.connect)]
            is_complete = not unsent_types(self._target.manifest, enabled)
            return any(each.thin == old.thin or is_complete for each in enabled)

        return [each for each in ours if each.enabled or not is_replaced(each)]

    def secret(self) -> CheckResults:
        names = sorted(self._secrets.by_name)
        remedy = "Run `stripe-inbox setup`, or store the whsec_ value with `stripe-inbox secret`."
        if self._secrets.holds_api_key:
            yield CheckResult(Level.FAILED, "An API key is stored as a signing secret.", remedy)
        elif not names and self._target.deployment.event_source:
            yield CheckResult(
                Level.OK, "Events come by EventBridge, which needs no signing secret."
            )
        elif not names:
            yield CheckResult(Level.FAILED, "No signing secret is stored: Stripe gets 503.", remedy)
        else:
            yield CheckResult(Level.OK, f"Signing secrets: {', '.join(names)}.")

    def mode(self) -> CheckResults:
        mode = self._target.mode
        if not self._runtime.stripe.has_key:
            yield CheckResult(Level.WARNING, f"A {mode} inbox with no API key.", STORE_KEY)
            return
        try:
            newest = self._pages.page("/v1/events", limit=1).objects
        except StripeInboxError as error:
            remedy = f"The inbox needs a {mode} key that may read events. {STORE_KEY}"
            yield CheckResult(Level.FAILED, str(error), remedy)
            return
        if any(each.get("livemode") is (not self._settings.livemode) for each in newest):
            yield CheckResult(Level.FAILED, f"The API key is not a {mode} key.", STORE_KEY)
            return
        self._key_works = True
        yield CheckResult(Level.OK, f"The inbox and its API key are both in {mode} mode.")

    def permissions(self) -> CheckResults:
        by_name: dict[str, list[Need]] = defaultdict(list)
        for need in needs(self._target.manifest, self._endpoints):
            by_name[permission_for(need.path) or need.path].append(need)
        listing = f"A restricted key needs to read: {', '.join(sorted(by_name))}."
        if not self._key_works:
            yield CheckResult(Level.SKIPPED, listing)
            return
        lacking = [found for name in by_name for found in self._tried(name, by_name[name], listing)]
        yield from lacking or [CheckResult(Level.OK, f"{listing} This key may.")]

    def _tried(self, name: str, uses: list[Need], listing: str) -> CheckResults:
        refused = set(filter(self._is_refused, {need.path for need in uses}))
        if unmet := [need for need in uses if need.path in refused]:
            purposes = ", ".join(dict.fromkeys(need.purpose for need in unmet))
            level = Level.FAILED if any(need.is_vital for need in unmet) else Level.WARNING
            message = f"The API key may not read {name}, for {purposes}."
            yield CheckResult(level, message, f"Edit the key in Stripe. {listing}")

    def _is_refused(self, path: str) -> bool:
        if path in (ENDPOINTS, DESTINATIONS):
            return path in self._listed.refusals
        try:
            self._pages.page(path, limit=1)
        except StripeRequestError as refusal:
            if refusal.is_about_the_key:
                return True
            raise
        return False

    def endpoint(self) -> CheckResults:
        deployment = self._target.deployment
        if not self._key_works:
            yield CheckResult(Level.SKIPPED, "Stripe cannot be asked without a working API key.")
            return
        yield from map(self._about, self._endpoints)
        if not self._endpoints:
            try:
                require_same_account(self._pages, self._runtime.reader)
            except StripeRequestError as error:
                remedy = "Do not run `stripe-inbox setup` with this key."
                yield CheckResult(Level.FAILED, str(error), remedy)
                return
        if deployment.event_source and not any(each.source for each in self._endpoints):
            self._listed.require(DESTINATIONS)
            message = f"Stripe has no destination for {deployment.event_source}."
            yield CheckResult(
                Level.FAILED, message, _none_found("stripe-inbox setup --eventbridge")
            )
        elif self._endpoints:
            return
        elif deployment.forwarder and not self._settings.stripe_api_base:
            message = f"Stripe reaches this inbox through `{deployment.forwarder}`."
            yield CheckResult(Level.SKIPPED, message)
        else:
            self._listed.require(ENDPOINTS)
            self._listed.require(DESTINATIONS)
            flag = "" if wanted_types(self._target.manifest, thin=False) else " --thin"
            message = f"Stripe has no endpoint for {deployment.webhook_url}."
            yield CheckResult(Level.FAILED, message, _none_found(f"stripe-inbox setup{flag}"))

    def _about(self, endpoint: Endpoint) -> CheckResult:
        if (source := endpoint.source) and source.status in ("pending", "deleted"):
            message = f"No event bus takes the source of {endpoint.id}: it is {source.status}."
            remedy = f"Run `{_setup(endpoint)}`, and deploy with the event_source that it gives."
            return CheckResult(Level.FAILED, message, remedy)
        if not endpoint.enabled:
            remedy = f"Run `{_setup(endpoint)}`, then `stripe-inbox reconcile`."
            return CheckResult(Level.FAILED, f"{endpoint.id} is disabled.", remedy)
        if endpoint.lacks_secret(self._secrets.by_name, self._endpoints):
            remedy = _store_secret(endpoint)
            return CheckResult(Level.FAILED, f"The secret of {endpoint.id} is not stored.", remedy)
        if endpoint.api_version is None and not endpoint.thin:
            message = f"{endpoint.id} has no pinned API version, so its events may change shape."
            return CheckResult(Level.WARNING, message, how_to_change_version(endpoint))
        place = source.name if source else endpoint.url
        shape = "with thin events" if endpoint.thin else f"at {endpoint.api_version}"
        return CheckResult(Level.OK, f"{endpoint.id} is enabled for {place}, {shape}.")

    def types(self) -> CheckResults:
        app = self._target.manifest
        own = [each for each in self._endpoints if each.own]
        connect = [each for each in self._endpoints if each.connect]
        for warning in dict.fromkeys([*warnings_about(app, own), *warnings_about(app, connect)]):
            yield CheckResult(Level.WARNING, *warning)
        if not self._endpoints:
            yield CheckResult(Level.SKIPPED, "There is no endpoint to compare with the app.")
        groups = filter(None, (own, connect))
        yield from dict.fromkeys(found for each in groups for found in self._compared(each))

    def _compared(self, endpoints: list[Endpoint]) -> CheckResults:
        """Compare the types that one account's endpoints send between them with the app's."""
        app = self._target.manifest
        unsent = set(unsent_types(app, endpoints))
        for endpoint in endpoints:
            wanted, remedy = (
                set(wanted_types(app, thin=endpoint.thin)),
                f"Run `{_setup(endpoint)}`.",
            )
            if missing := sorted(unsent & wanted):
                yield CheckResult(
                    Level.FAILED, f"{endpoint.id} lacks {', '.join(missing)}.", remedy
                )
            elif "*" in endpoint.types & wanted and (named := sorted(wanted - endpoint.types)):
                message = f"The `*` of {endpoint.id} may leave out {', '.join(named)}."
                yield CheckResult(Level.WARNING, message, remedy)
            elif "*" not in wanted and (extra := sorted(endpoint.types - wanted)):
                message = f"{endpoint.id} sends what no operation handles: {', '.join(extra)}."
                yield CheckResult(Level.WARNING, message, remedy)
            else:
                yield CheckResult(Level.OK, f"{endpoint.id} sends the types that the app handles.")
        for thin in {False, True} - {each.thin for each in endpoints}:
            if missing := sorted(name for name in unsent if is_thin(name) == thin):
                flags = " --thin" * thin + " --connect" * (not endpoints[0].own)
                # The key may not be allowed to see the endpoint that does.
                level = Level.WARNING if self._listed.refusals else Level.FAILED
                message = f"No endpoint sends {', '.join(missing)}."
                yield CheckResult(level, message, f"Run `stripe-inbox setup{flags}`.")

    def ping(self) -> CheckResults:
        """Have Stripe ping each event destination, and check that the ping arrives.

        Unlike the round trip, this proves that the stored secret is Stripe's.
        """
        for endpoint in self._endpoints:
            if endpoint.is_v2 and endpoint.enabled:
                yield self._pinged(endpoint)

    def _pinged(self, endpoint: Endpoint) -> CheckResult:
        try:
            ping = id_of(writing_gateway(self._target).post(f"{endpoint.path}/ping"))
        except StripeRequestError as refusal:
            if not refusal.is_about_the_key:
                raise
            remedy = f"Set {KEY_VARIABLE} to a key that may write event destinations."
            return CheckResult(Level.SKIPPED, f"The API key may not ping {endpoint.id}.", remedy)
        clock, row = self._runtime.clock, None
        deadline, is_paused = clock.now() + _PING_TAKES, self._runtime.control.pauses().active
        while ping and clock.now() < deadline:
            if (row := self._runtime.reader.get(ping)) and (row.state.is_finished or is_paused):
                break
            clock.sleep(_POLL_SECONDS)
        if row:  # a consumer that has stopped is the round trip's to report
            return CheckResult(
                Level.OK, f"Stripe's ping of {endpoint.id} arrived, and is {row.state}."
            )
        message = f"Stripe's ping of {endpoint.id} did not arrive in {_PING_TAKES.seconds} seconds."
        if endpoint.source:
            return CheckResult(
                Level.FAILED, message, "Run `stripe-inbox status`, and check the bus."
            )
        remedy = f"The stored secret may be wrong. {_store_secret(endpoint)}"
        return CheckResult(Level.FAILED, message, remedy)


def _setup(endpoint: Endpoint) -> str:
    flags = {"thin": endpoint.thin, "eventbridge": endpoint.source, "connect": endpoint.connect}
    return " --".join(["stripe-inbox setup", *(name for name in flags if flags[name])])


def _store_secret(endpoint: Endpoint) -> str:
    command = f"stripe-inbox secret --name {endpoint.secret_name}"
    return f"Reveal it in Stripe, and store it with `{command}`."


def _none_found(command: str) -> str:
    return f"Run `{command}`. If one exists, the API key is another account's."
