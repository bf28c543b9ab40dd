"""An inbox as the commands find it, beside the fake Stripe account that it serves."""

import json
from dataclasses import replace

from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import parameter_path
from stripe_inbox.cli._secret import StripeSecrets
from stripe_inbox.cli._target import find_target


class Installation:
    def __init__(self, cli, stack, stepper, stripe):
        self.cli, self.stack, self.stepper, self.stripe = cli, stack, stepper, stripe
        self.target = find_target(stack)
        self.url = self.target.deployment.webhook_url
        self.stripe_secrets = StripeSecrets(self.target.runtime)
        self.stripe_secrets.save_api_key(stripe.api_key)

    def handles(self, *types):
        self._record("app", Manifest.from_dict({"operations": {"grant": list(types)}}))

    def runs(self, app):
        self.stepper.deploy(app)
        self._record("app", app.manifest())

    def redeploy(self, **changes):
        self._record("deployment", replace(self.target.deployment, **changes))

    def _record(self, name, value):
        self.target.runtime.session.client("ssm").put_parameter(
            Name=parameter_path(self.stack, "Inbox", name),
            Value=json.dumps(value.to_dict()),
            Type="String",
            Overwrite=True,
        )

    def json(self, *arguments, exit_code=0):
        result = self.cli(*arguments, "--json")
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)

    def endpoints(self):
        return list(self.target.runtime.stripe.list("/v1/webhook_endpoints"))

    def destinations(self):
        stripe = self.target.runtime.stripe
        return list(stripe.list("/v2/core/event_destinations", include=["webhook_endpoint.url"]))

    def changes_at_stripe(self):
        return [each for each in self.stripe.requests if each.method != "GET"]
