"""The construct: it checks its arguments, then wires the parts together."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from stripe_inbox._core.manifest import TRACKER
from stripe_inbox._core.settings import (
    DEFAULT_RETENTION_DAYS,
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    Settings,
    parameter_path,
)
from stripe_inbox._keys.postgres.address import HOST_VARIABLES
from stripe_inbox_cdk import arguments, findings
from stripe_inbox_cdk.access import Grants
from stripe_inbox_cdk.api import Api
from stripe_inbox_cdk.bundling.assets import lambda_code
from stripe_inbox_cdk.bundling.project import Project
from stripe_inbox_cdk.event_source import EventSource
from stripe_inbox_cdk.functions import DEFAULT_MEMORY_MB, Functions
from stripe_inbox_cdk.monitoring.alarms import Alarms
from stripe_inbox_cdk.monitoring.dashboard import add_dashboard
from stripe_inbox_cdk.monitoring.signals import Signals
from stripe_inbox_cdk.operators import Operators
from stripe_inbox_cdk.queues import Queues
from stripe_inbox_cdk.secrets import StackSecrets, secret_id
from stripe_inbox_cdk.tables import StackTables

DEFAULT_TIMEOUT = Duration.seconds(30)
DEFAULT_RETENTION = Duration.days(DEFAULT_RETENTION_DAYS)


class StripeInbox(Construct):
    """A Stripe webhook endpoint whose handlers take effect exactly once.

        StripeInbox(stack, "Inbox", handlers="handlers:app")

    Its id and its place in the stack are permanent. Change either and CloudFormation makes new
    tables, in which every operation key is unused again.

    Args:
        handlers: The app, as "module:attribute". It is imported at synth time.
        source: The folder that the module is found in. It goes to the consumer, without what git
            ignores. Default: the current folder.
        include: Patterns, as in a `.gitignore`, of ignored files that the consumer needs.
        requirements: A pip requirements file for what the handlers import.
        livemode: Whether to accept live events rather than test events.
        event_source: Stripe's partner source, "aws.partner/stripe.com/ed_...", to take events
            from EventBridge as well as from the webhook.
        tables: Existing tables, by their name in the app. The others are created.
        secrets: What `app.secret(name)` may read, by name.
        environment: Variables for the consumer. They show in the template, so no secrets.
        vpc: Runs the consumer, and only the consumer, in this VPC's private subnets.
        encryption_key: Encrypts the tables, queues and secrets. Default: keys that AWS manages.
        timeout: For one attempt at one event, all its operations together.
        memory: The consumer's, in megabytes.
        max_concurrency: How many consumers run at once. Default: 200, or 20 with a Postgres store.
        retention: How long a finished event is kept. Operation keys are kept for ever.
        alarm_topic: Where alarms go. Default: a new topic.
        audit_endpoint: Whether to serve `GET /events` behind Basic auth.
        start_paused: Store events but run no handler until `stripe-inbox resume`.
        reconcile_since: The cut-over, as a datetime or ISO 8601 text with a time zone. No earlier
            event is recovered from Stripe. Default: the first deploy.
    """

    webhook_url: str
    consumer: lambda_.Function
    sweeper: lambda_.Function
    alarm_topic: sns.ITopic
    tables: Mapping[str, dynamodb.ITable]  # the app's, created or bound

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        handlers: str,
        source: str | Path | None = None,
        include: Sequence[str] = (),
        requirements: str | Path | None = None,
        livemode: bool = False,
        event_source: str | None = None,
        tables: Mapping[str, dynamodb.ITable] | None = None,
        secrets: Mapping[str, secretsmanager.ISecret] | None = None,
        environment: Mapping[str, str] | None = None,
        vpc: ec2.IVpc | None = None,
        encryption_key: kms.IKey | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        memory: int = DEFAULT_MEMORY_MB,
        max_concurrency: int | None = None,
        retention: Duration = DEFAULT_RETENTION,
        alarm_topic: sns.ITopic | None = None,
        audit_endpoint: bool = False,
        start_paused: bool = False,
        reconcile_since: datetime | str | None = None,
    ) -> None:
        super().__init__(scope, id)
        tables, secrets, environment = tables or {}, secrets or {}, environment or {}
        arguments.check_flags(
            livemode=livemode, audit_endpoint=audit_endpoint, start_paused=start_paused
        )
        arguments.check_include(include)
        arguments.check_timeout(timeout)
        arguments.check_memory(memory)
        arguments.check_event_source(event_source)
        arguments.check_retention(retention)
        arguments.check_environment(environment)
        arguments.check_secrets(secrets)
        arguments.check_encryption_key(encryption_key)
        arguments.check_vpc(vpc)
        cut_over = arguments.cut_over(reconcile_since)
        project = Project.load(handlers, source, requirements, environment)
        arguments.check_tables(tables, project.app.tables)
        manifest = project.app.manifest()
        arguments.check_databases(manifest.postgres, secrets)
        consumers = arguments.max_concurrency(
            max_concurrency, uses_postgres=bool(manifest.postgres)
        )

        stack, name = _address(self)
        storage = StackTables(self, "Tables", project.app.tables, tables, encryption_key)
        queues = Queues(self, "Queues", timeout, encryption_key)
        stripe_secrets = StackSecrets(self, "Secrets", encryption_key, audit=audit_endpoint)
        settings = Settings(
            name=f"{stack}/{name}",
            handlers=handlers,
            livemode=livemode,
            inbox_table=storage.inbox.table_name,
            keys_table=storage.keys.table_name,
            control_table=storage.control.table_name,
            queue_url=queues.work.queue_url,
            retry_queue_url=queues.retries.queue_url,
            signing_secret_id=secret_id(stripe_secrets.signing),
            api_key_secret_id=secret_id(stripe_secrets.api_key),
            audit_secret_id=secret_id(stripe_secrets.audit) if stripe_secrets.audit else None,
            tables={name: table.table_name for name, table in storage.of_app.items()},
            secrets={name: secret_id(secret) for name, secret in secrets.items()},
            database_host={n: environment[n] for n in HOST_VARIABLES if n in environment} or None,
            retention_days=int(retention.to_days()),
            start_paused=start_paused,
            reconcile_since=cut_over,
        )

        core_code, consumer_code = lambda_code(self, project, include)
        functions = Functions(
            self, "Functions", settings, core_code, storage, queues, stripe_secrets
        )
        ingest = functions.add_ingest()
        functions.add_relay()
        self.sweeper = functions.add_sweeper()
        reconciler_schedule = functions.add_reconciler()
        self._fulfil = functions.add_fulfil()
        self.consumer = functions.add_consumer(
            consumer_code,
            timeout=timeout,
            memory=memory,
            max_concurrency=consumers,
            environment=environment,
            secrets=secrets.values(),
            vpc=vpc,
        )
        audit = functions.add_audit(stripe_secrets.audit) if stripe_secrets.audit else None
        api = Api(self, "Api", settings.name, ingest, audit)
        partner = None
        if event_source:
            partner = EventSource(self, "EventSource", event_source, encryption_key)
            functions.add_bridge(partner)

        signals = Signals(settings.name, api.http, queues, functions.by_name)
        alarms = Alarms(self, "Alarms", signals, alarm_topic)
        if partner:
            alarms.watch_event_source(partner, signals)
        dashboard = add_dashboard(self, signals, alarms.all, list(project.app.operations))

        self.webhook_url = api.webhook_url
        self.alarm_topic = alarms.topic
        self.tables = storage.of_app
        databases = [secrets[each] for each in secrets if each in manifest.postgres.values()]
        tracks_in_dynamodb = TRACKER in manifest.operations and TRACKER not in manifest.postgres
        self._operators = Operators(
            storage, queues, stripe_secrets, alarms, databases, partner, tracks_in_dynamodb
        )

        deployment = Deployment(
            settings=settings,
            webhook_url=api.webhook_url,
            audit_url=api.audit_url,
            dead_letter_queue_url=queues.dead_letters.queue_url,
            alarm_topic_arn=alarms.topic.topic_arn,
            alarms=alarms.names,
            event_source=event_source,
            unstored_queue_url=partner.unstored.queue_url if partner else None,
            max_concurrency=consumers,
            fulfil_function=self._fulfil.function_arn,
        )
        recorded_app = self._record(MANIFEST_PARAMETER, manifest.to_dict())
        reconciler_schedule.node.add_dependency(  # its first run reads them
            self._record(DEPLOYMENT_PARAMETER, deployment.to_dict()), recorded_app
        )
        preflight = functions.add_preflight(manifest)  # it reads the app that is being replaced
        self.consumer.node.add_dependency(preflight)
        # Backfill and `fulfil` go by the recorded app, so it must never be ahead of the consumer.
        recorded_app.node.add_dependency(preflight, self.consumer)

        self._output("WebhookUrl", api.webhook_url)
        self._output("NextSteps", _next_steps(stack, deployment))
        self._output("AlarmTopic", alarms.topic.topic_arn)
        self._output("Dashboard", dashboard.dashboard_name)
        self._output("ApiKeySecret", secret_id(stripe_secrets.api_key))
        if api.audit_url and stripe_secrets.audit:
            self._output("AuditUrl", api.audit_url)
            self._output("AuditPasswordSecret", secret_id(stripe_secrets.audit))

    def grant_fulfil(self, role: iam.IGrantable) -> None:
        """Let a web app call `Client.fulfil`. It can name an object, and can write nothing.

        Args:
            role: The role that your web app runs as, or anything else that takes a grant.
        """
        iam.Grant.add_to_principal(
            grantee=role,
            actions=["lambda:InvokeFunction"],
            resource_arns=[self._fulfil.function_arn],
        )
        parameters = Stack.of(self).format_arn(service="ssm", resource="parameter")
        iam.Grant.add_to_principal(
            grantee=role,
            actions=["ssm:GetParametersByPath"],
            resource_arns=[parameters + parameter_path(_address(self)[0])],
        )

    def grant_operator(self, role: iam.IGrantable) -> None:
        """Let a person or a job run every `stripe-inbox` command on this inbox.

        Args:
            role: Their role, user or group.
        """
        may = Grants(self, role)
        may.find_inboxes(_address(self)[0])
        self._operators.allow(may)
        findings.explain_operator(role)

    def _record(self, parameter: str, value: Mapping[str, object]) -> ssm.StringParameter:
        return ssm.StringParameter(
            self,
            f"{parameter.title()}Parameter",
            parameter_name=parameter_path(*_address(self), parameter),
            string_value=json.dumps(value, separators=(",", ":")),
            description="Read by the stripe-inbox commands and the reconciler.",
            tier=ssm.ParameterTier.INTELLIGENT_TIERING,  # free until it outgrows 4 KB
        )

    def _output(self, label: str, value: str) -> None:
        prefix = re.sub(r"[^A-Za-z0-9]", "", _address(self)[1])
        CfnOutput(self, label, key=prefix + label, value=value)


def _next_steps(stack: str, deployment: Deployment) -> str:
    if deployment.event_source:
        return (
            f"Events come from {deployment.event_source}, and need no signing secret. "
            f"1. Store an API key with `stripe-inbox secret --api-key --stack {stack}`. "
            f"2. Subscribe to the alarm topic. 3. Run `stripe-inbox doctor --stack {stack}`."
        )
    mode = "live" if deployment.settings.livemode else "test"
    return (
        f"1. In Stripe ({mode} mode), add a webhook endpoint for {deployment.webhook_url} "
        f"2. Run `stripe-inbox secret --stack {stack}` and paste its signing secret; until then "
        "the endpoint answers 503 and Stripe retries. 3. Subscribe to the alarm topic."
    )


def _address(inbox: Construct) -> tuple[str, str]:
    """The stack that people deploy, and the inbox's name within it."""
    stack = Stack.of(inbox)
    while stack.nested_stack_parent:
        stack = stack.nested_stack_parent
    path = inbox.node.path.removeprefix(f"{stack.node.path}/")
    return stack.stack_name, re.sub(r"[^A-Za-z0-9_.-]", "-", path)
