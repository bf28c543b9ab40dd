"""The Lambdas: what triggers each, and every call that it may make."""

import json
from collections.abc import Iterable, Mapping

from aws_cdk import CustomResource, Duration
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    EVENT_SOURCE_VARIABLE,
    LONGEST_FULFIL_SECONDS,
    MANIFEST_PARAMETER,
    SETTINGS_VARIABLE,
    UNSTORED_QUEUE_VARIABLE,
    Settings,
    parameter_path,
)
from stripe_inbox._core.tables import BY_OBJECT, BY_STATE, BY_TIME, BY_TYPE, INBOX
from stripe_inbox._inbox.row import State
from stripe_inbox._keys.subscription_tables import STATES
from stripe_inbox._reconciler.progress import RECONCILE_EVERY, RECONCILE_TIMEOUT
from stripe_inbox_cdk import findings, variables
from stripe_inbox_cdk.access import Access
from stripe_inbox_cdk.bundling import target
from stripe_inbox_cdk.event_source import BRIDGE_TIMEOUT, EventSource
from stripe_inbox_cdk.log_groups import log_group
from stripe_inbox_cdk.queues import Queues
from stripe_inbox_cdk.secrets import StackSecrets
from stripe_inbox_cdk.tables import StackTables

# Each Lambda peaks under 70 MB (see docs/design/performance.md), so this memory is bought for the
# CPU that comes with it. Most wait for AWS more than they compute, and waiting is billed by the
# size. A new account may allow no more.
DEFAULT_MEMORY_MB = 512

# These run for every event and hold none of the user's code, so Lambda's own three lines for each
# invocation say nothing new. A timeout or a crash is a warning, and is still logged.
_QUIET = ("Ingest", "Bridge", "Relay")


class Functions(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        settings: Settings,
        code: lambda_.Code,
        tables: StackTables,
        queues: Queues,
        secrets: StackSecrets,
    ) -> None:
        super().__init__(scope, id)
        self._settings = settings
        self._code = code
        self._tables = tables
        self._longest_names = tables.longest_names
        self._queue = queues.work
        self._retries = queues.retries
        self._secrets = secrets
        self.by_name: dict[str, lambda_.Function] = {}

    def add_ingest(self) -> lambda_.Function:
        # It answers within five seconds by itself. The timeout is only a backstop.
        function, may = self._add("Ingest", Duration.seconds(10))
        may.table(self._tables.inbox, "PutItem", "UpdateItem")
        may.read_secret(self._secrets.signing)
        return function

    def add_bridge(self, source: EventSource) -> lambda_.Function:
        environment = {
            EVENT_SOURCE_VARIABLE: source.name,
            UNSTORED_QUEUE_VARIABLE: source.unstored.queue_url,
        }
        function, may = self._add("Bridge", BRIDGE_TIMEOUT, environment=environment)
        may.receive(source.arrivals)
        may.table(self._tables.inbox, "PutItem", "UpdateItem")
        may.send(source.unstored)
        function.add_event_source_mapping(
            "Queue",
            event_source_arn=source.arrivals.queue_arn,
            batch_size=10,
            report_batch_item_failures=True,
            max_concurrency=40,  # 2,000 events a second, like the webhook
        )
        return function

    def add_relay(self) -> lambda_.Function:
        function, may = self._add("Relay", Duration.seconds(30))
        may.read_stream(self._tables.inbox)
        may.send(self._queue)
        may.send(self._retries)
        may.receive(self._retries)
        is_equal = lambda_.FilterRule.is_equal
        inserts = lambda_.FilterCriteria.filter({"eventName": is_equal("INSERT")})
        is_retrying = {"NewImage": {"state": {"S": is_equal(State.RETRYING.value)}}}
        waits = lambda_.FilterCriteria.filter({"dynamodb": is_retrying})
        function.add_event_source_mapping(
            "Retries", event_source_arn=self._retries.queue_arn, report_batch_item_failures=True
        )
        function.add_event_source_mapping(
            "Stream",
            event_source_arn=self._tables.inbox.table_stream_arn,
            filters=[inserts, waits],
            # LATEST can skip records while the mapping is being created or updated.
            starting_position=lambda_.StartingPosition.TRIM_HORIZON,
            batch_size=100,
            report_batch_item_failures=True,
            # A failing batch blocks its shard, and the sweeper finds whatever is given up on.
            retry_attempts=3,
            bisect_batch_on_error=True,
        )
        return function

    def add_consumer(
        self,
        code: lambda_.Code,
        *,
        timeout: Duration,
        memory: int,
        max_concurrency: int,
        environment: Mapping[str, str],
        secrets: Iterable[secretsmanager.ISecret],
        vpc: ec2.IVpc | None,
    ) -> lambda_.Function:
        function, may = self._add("Consumer", timeout, code, environment, vpc, memory)
        may.receive(self._queue)
        may.table(self._tables.inbox, "PutItem", "UpdateItem")
        may.table(self._tables.inbox, "GetItem")  # to try `key=` on an event that it has handled
        may.table(self._tables.keys, "UpdateItem", "DeleteItem")
        may.table(self._tables.keys, "BatchGetItem", "PutItem", "ConditionCheckItem")  # `grants`
        may.table(self._tables.inbox, "DescribeTable")  # its age is the default cut-over
        may.table(self._tables.control, "UpdateItem")  # for links, and the budget for Stripe
        may.query(self._tables.inbox, BY_OBJECT)  # a refund is filed as its purchase was
        self._allow_memory(may)
        for table in self._tables.of_app.values():
            may.table(table, "GetItem", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem")
        for secret in (self._secrets.api_key, *secrets):
            may.read_secret(secret)
        function.add_event_source_mapping(
            "Queue",
            event_source_arn=self._queue.queue_arn,
            batch_size=1,  # so that a hung handler delays no other customer
            report_batch_item_failures=True,
            # Not reserved concurrency, whose throttles would use up a message's receives.
            max_concurrency=max_concurrency,
        )
        if vpc:
            # Lambda takes an idle function's network away, and fails its calls until that is back.
            no_work = events.RuleTargetInput.from_object({"Records": []})
            events.Rule(
                self,
                "ConsumerSchedule",
                schedule=events.Schedule.rate(Duration.days(1)),
                targets=[targets.LambdaFunction(function, event=no_work)],
            )
        return function

    def add_preflight(self, app: Manifest) -> CustomResource:
        """Fails a deploy that would hold an operation back, before the consumer is changed."""
        function, may = self._add("Preflight", Duration.minutes(2))
        self._allow_memory(may)
        may.read_parameters(parameter_path(self._settings.name, MANIFEST_PARAMETER))
        return CustomResource(
            self,
            "Operations",
            resource_type="Custom::StripeInboxOperations",
            service_token=function.function_arn,
            service_timeout=Duration.minutes(10),
            properties={"App": json.dumps(app.to_dict(), separators=(",", ":"))},
        )

    def _allow_memory(self, may: Access) -> None:
        """Allow the calls that read and write the record of past operations, and that first build
        it.
        """
        may.table(self._tables.control, "GetItem", "PutItem")
        may.query(self._tables.inbox, BY_TIME, BY_TYPE)
        may.table(self._tables.inbox, "BatchGetItem")
        may.table(self._tables.keys, "GetItem", "Scan")

    def add_sweeper(self) -> lambda_.Function:
        every = Duration.seconds(self._settings.timing.sweep_every.total_seconds())
        # It ends before the next sweep begins, and that sweep is its retry.
        function, may = self._add("Sweeper", every.minus(Duration.seconds(5)))
        function.configure_async_invoke(retry_attempts=0, max_event_age=every)
        may.query(self._tables.inbox, BY_STATE, BY_TIME)
        may.table(self._tables.inbox, "BatchGetItem", "UpdateItem")
        may.table(self._tables.control, "GetItem", "PutItem")
        may.send(self._queue)
        events.Rule(
            self,
            "SweeperSchedule",
            schedule=events.Schedule.rate(every),
            targets=[
                targets.LambdaFunction(
                    function, event=events.RuleTargetInput.from_object({"part": list(part)})
                )
                for part in SCHEDULED_PARTS
            ],
        )
        return function

    def add_reconciler(self) -> events.Rule:
        every = Duration.seconds(RECONCILE_EVERY.total_seconds())
        function, may = self._add("Reconciler", Duration.seconds(RECONCILE_TIMEOUT.total_seconds()))
        function.configure_async_invoke(retry_attempts=0, max_event_age=every)
        self._allow_fetching(may)
        may.query(self._tables.inbox, BY_STATE, BY_TIME, BY_TYPE)
        if states := self._tables.of_app.get(STATES.name):  # to find a stale subscription
            may.table(states, "BatchGetItem")
        may.table(self._tables.control, "PutItem")
        may.read_parameters(parameter_path(self._settings.name, DEPLOYMENT_PARAMETER))
        return events.Rule(
            self,
            "ReconcilerSchedule",
            schedule=events.Schedule.rate(every),
            targets=[targets.LambdaFunction(function)],
        )

    def add_fulfil(self) -> lambda_.Function:
        function, may = self._add("Fulfil", Duration.seconds(LONGEST_FULFIL_SECONDS + 5))
        self._allow_fetching(may)
        may.send(self._queue)  # a row that is reopened is not in the stream's filter
        return function

    def _allow_fetching(self, may: Access) -> None:
        """Allow reading from Stripe, judging that by the keys and the rows, and storing it as a
        row.
        """
        may.table(self._tables.inbox, "DescribeTable", "BatchGetItem", "PutItem", "UpdateItem")
        may.query(self._tables.inbox, BY_OBJECT)
        may.table(self._tables.keys, "BatchGetItem")
        may.table(self._tables.control, "GetItem", "BatchGetItem")
        may.read_secret(self._secrets.api_key)
        may.read_parameters(parameter_path(self._settings.name, MANIFEST_PARAMETER))

    def add_audit(self, password: secretsmanager.ISecret) -> lambda_.Function:
        function, may = self._add("Audit", Duration.seconds(25))  # the API waits for 30
        may.query(self._tables.inbox, *INBOX.indexes)
        may.table(self._tables.inbox, "GetItem", "BatchGetItem")
        may.table(self._tables.control, "GetItem", "BatchGetItem")
        may.read_secret(password)
        return function

    def _add(
        self,
        name: str,
        timeout: Duration,
        code: lambda_.Code | None = None,
        environment: Mapping[str, str] | None = None,
        vpc: ec2.IVpc | None = None,
        memory: int = DEFAULT_MEMORY_MB,
    ) -> tuple[lambda_.Function, Access]:
        logs = log_group(self, f"{name}Logs")
        may = Access(self, f"{name}Role")
        may.write_logs(logs)
        if vpc:
            may.join_vpc()
        settings = json.dumps(self._settings.to_dict(), separators=(",", ":"))
        environment = {**(environment or {}), SETTINGS_VARIABLE: settings}
        variables.check_size(self, environment, self._settings, self._longest_names)
        quiet = name in _QUIET
        self.by_name[name] = lambda_.Function(
            self,
            name,
            description=f"stripe-inbox {name.lower()} of {self._settings.name}",
            runtime=target.RUNTIME,
            architecture=target.ARCHITECTURE,
            code=code or self._code,
            handler=f"stripe_inbox.lambdas.{name.lower()}.handler",
            environment=environment,
            memory_size=memory,
            timeout=timeout,
            role=may.role,
            log_group=logs,
            logging_format=lambda_.LoggingFormat.JSON if quiet else None,  # levels need it
            system_log_level_v2=lambda_.SystemLogLevel.WARN if quiet else None,
            application_log_level_v2=lambda_.ApplicationLogLevel.INFO if quiet else None,
            vpc=vpc,
        )
        findings.explain_function(self.by_name[name])
        return self.by_name[name], may
