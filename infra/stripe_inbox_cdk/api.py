"""The HTTP API. Its construct id is permanent: a new API has a URL that Stripe does not know."""

import json

from aws_cdk import aws_apigatewayv2 as apigatewayv2
from aws_cdk import aws_lambda as lambda_
from aws_cdk.aws_apigatewayv2_integrations import HttpLambdaIntegration
from constructs import Construct

from stripe_inbox_cdk import findings
from stripe_inbox_cdk.log_groups import log_group

# Stripe retries a 429, so a throttled event is late, not lost.
_WEBHOOK_THROTTLE = {"ThrottlingRateLimit": 2000, "ThrottlingBurstLimit": 1000}
# The audit routes are throttled by the stage's default. A route's own settings outlive it, and the
# stage then refuses every update, so only the webhook, which is never removed, has any.
_DEFAULT_THROTTLE = apigatewayv2.ThrottleSettings(rate_limit=10, burst_limit=20)

# No address, user agent, path or query: those can identify a person.
_ACCESS_LOG = {
    "request": "$context.requestId",
    "at": "$context.requestTimeEpoch",
    "route": "$context.routeKey",
    "status": "$context.status",
    "milliseconds": "$context.responseLatency",
    "error": "$context.error.responseType",
}


class Api(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        name: str,
        ingest: lambda_.IFunction,
        audit: lambda_.IFunction | None,
    ) -> None:
        super().__init__(scope, id)
        self.http = apigatewayv2.HttpApi(self, "Http", api_name=name, create_default_stage=False)
        findings.explain_routes(self.http)
        self._stage = apigatewayv2.HttpStage(
            self,
            "Stage",
            http_api=self.http,
            auto_deploy=True,
            throttle=_DEFAULT_THROTTLE,
        )
        self._log_requests(name)
        webhook = self.http.add_routes(
            path="/webhook",
            methods=[apigatewayv2.HttpMethod.POST],
            integration=HttpLambdaIntegration("Ingest", ingest),
        )
        self._stage.node.add_dependency(*webhook)  # its settings may name only what exists
        self._stage_resource.route_settings = {"POST /webhook": _WEBHOOK_THROTTLE}
        self.webhook_url = f"{self.http.api_endpoint}/webhook"
        self.audit_url = self._serve_audit(audit) if audit else None

    @property
    def _stage_resource(self) -> apigatewayv2.CfnStage:
        resource = self._stage.node.default_child
        assert isinstance(resource, apigatewayv2.CfnStage)
        return resource

    def _log_requests(self, name: str) -> None:
        # Under any other prefix, each group takes room in a policy that the whole account shares.
        group = log_group(self, "AccessLogs", f"/aws/vendedlogs/stripe-inbox/{name}")
        self._stage_resource.access_log_settings = apigatewayv2.CfnStage.AccessLogSettingsProperty(
            destination_arn=group.log_group_arn,
            format=json.dumps(_ACCESS_LOG),
        )

    def _serve_audit(self, audit: lambda_.IFunction) -> str:
        # A route may not end in a slash, so `/events/` is left to the greedy one.
        paths = ["/events", "/events/{id}", "/", "/{path+}"]
        integration = HttpLambdaIntegration("Audit", audit)
        for path in paths:
            self.http.add_routes(
                path=path, methods=[apigatewayv2.HttpMethod.GET], integration=integration
            )
        return f"{self.http.api_endpoint}/events"
