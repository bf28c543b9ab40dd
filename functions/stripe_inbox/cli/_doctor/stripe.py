"""Checks of the secrets, the API key and the endpoints at Stripe."""

from functools import cached_property

from stripe_inbox._clients.endpoints import Endpoint, endpoints_at, lacks_secret, secret_name
from stripe_inbox._clients.stripe import Pages, known_event_types
from stripe_inbox._core.event_types import enabled_events, is_thin, unknown_types
from stripe_inbox.cli._doctor.finding import STORE_KEY, Checks, Finding, Findings, Level
from stripe_inbox.errors import StripeInboxError


class StripeChecks(Checks):
    _key_works = False

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self._runtime.stripe, self._runtime.clock, self._runtime.random)

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        """Those at this inbox's URL. A disabled one that has a successor is left out."""
        listed = self._pages.all("/v1/webhook_endpoints")
        ours = endpoints_at(self._target.deployment.webhook_url, listed)
        served = {each.connect for each in ours if each.enabled}
        return [each for each in ours if each.enabled or each.connect not in served]

    def secret(self) -> Findings:
        names = sorted(self._secrets.by_name)
        remedy = "Run `stripe-inbox setup`, or store the whsec_ value with `stripe-inbox secret`."
        if self._secrets.holds_api_key:
            yield Finding(Level.FAILED, "An API key is stored as a signing secret.", remedy)
        elif not names:
            yield Finding(Level.FAILED, "No signing secret is stored: Stripe gets 503.", remedy)
        else:
            yield Finding(Level.OK, f"Signing secrets: {', '.join(names)}.")

    def mode(self) -> Findings:
        mode = self._target.mode
        if not self._runtime.stripe.has_key:
            yield Finding(Level.WARNING, f"A {mode} inbox with no API key.", STORE_KEY)
            return
        try:
            newest = self._pages.page("/v1/events", limit=1).objects
        except StripeInboxError as error:
            remedy = f"The inbox needs a {mode} key that may read events. {STORE_KEY}"
            yield Finding(Level.FAILED, str(error), remedy)
            return
        if any(each.get("livemode") is (not self._settings.livemode) for each in newest):
            yield Finding(Level.FAILED, f"The API key is not a {mode} key.", STORE_KEY)
            return
        self._key_works = True
        yield Finding(Level.OK, f"The inbox and its API key are both in {mode} mode.")

    def endpoint(self) -> Findings:
        url = self._target.deployment.webhook_url
        if not self._key_works:
            yield Finding(Level.SKIPPED, "Stripe cannot be asked without a working API key.")
        elif self._endpoints:
            for endpoint in self._endpoints:
                yield self._about(endpoint)
        elif (
            forwarder := self._target.deployment.forwarder
        ) and not self._settings.stripe_api_base:
            yield Finding(Level.SKIPPED, f"Stripe reaches this inbox through `{forwarder}`.")
        elif (patterns := self._target.manifest.types) and all(map(is_thin, patterns)):
            yield Finding(Level.SKIPPED, "The app handles only thin events.")
        else:
            remedy = "Run `stripe-inbox setup`. If one exists, the API key is another account's."
            yield Finding(Level.FAILED, f"Stripe has no endpoint for {url}.", remedy)

    def _about(self, endpoint: Endpoint) -> Finding:
        if not endpoint.enabled:
            remedy = f"Run `{_setup(endpoint)}`, then `stripe-inbox reconcile`."
            return Finding(Level.FAILED, f"{endpoint.id} is disabled.", remedy)
        if lacks_secret(self._secrets.by_name, connect=endpoint.connect):
            name = secret_name(connect=endpoint.connect)
            remedy = f"Reveal it in Stripe, and store it with `stripe-inbox secret --name {name}`."
            return Finding(Level.FAILED, f"The secret of {endpoint.id} is not stored.", remedy)
        if endpoint.api_version is None:
            message = f"{endpoint.id} has no pinned API version, so its events may change shape."
            remedy = f"Delete it in Stripe, then run `{_setup(endpoint)}`."
            return Finding(Level.WARNING, message, remedy)
        message = f"{endpoint.id} is enabled for {endpoint.url}, at {endpoint.api_version}."
        return Finding(Level.OK, message)

    def types(self) -> Findings:
        patterns, known = self._target.manifest.types, known_event_types()
        if unknown := unknown_types(patterns, known):
            message = f"The Stripe SDK knows no type like {', '.join(unknown)}."
            yield Finding(Level.WARNING, message, "Check `on=`, or upgrade the SDK.")
        if thin := [each for each in patterns if is_thin(each)]:
            message = f"Thin events are not checked: {', '.join(thin)}."
            yield Finding(Level.WARNING, message, "Check their event destination in Stripe.")
        if not (self._key_works and self._endpoints):
            yield Finding(Level.SKIPPED, "There is no endpoint to compare with the app.")
            return
        wanted = set(enabled_events(patterns, known))
        for endpoint in self._endpoints:
            remedy = f"Run `{_setup(endpoint)}`."
            if "*" not in endpoint.types and (missing := sorted(wanted - endpoint.types)):
                yield Finding(Level.FAILED, f"{endpoint.id} lacks {', '.join(missing)}.", remedy)
            elif "*" not in wanted and (extra := sorted(endpoint.types - wanted)):
                message = f"{endpoint.id} sends what no operation handles: {', '.join(extra)}."
                yield Finding(Level.WARNING, message, remedy)
            else:
                yield Finding(Level.OK, f"{endpoint.id} sends the types that the app handles.")


def _setup(endpoint: Endpoint) -> str:
    return "stripe-inbox setup --connect" if endpoint.connect else "stripe-inbox setup"
