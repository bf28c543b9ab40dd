"""The permissions of `grant_operator`: every AWS call that the `stripe-inbox` commands make."""

from collections.abc import Sequence
from dataclasses import dataclass

from aws_cdk import aws_secretsmanager as secretsmanager

from stripe_inbox._core.monitoring import NAMESPACE
from stripe_inbox._core.tables import INBOX
from stripe_inbox._keys.subscription_tables import OWNERS, ROWS, STATES
from stripe_inbox_cdk.access import Grants
from stripe_inbox_cdk.event_source import EventSource
from stripe_inbox_cdk.monitoring.alarms import Alarms
from stripe_inbox_cdk.queues import Queues
from stripe_inbox_cdk.secrets import StackSecrets
from stripe_inbox_cdk.tables import StackTables


@dataclass(frozen=True)
class Operators:
    tables: StackTables
    queues: Queues
    secrets: StackSecrets
    alarms: Alarms
    databases: Sequence[secretsmanager.ISecret]  # those that hold keys
    event_source: EventSource | None
    tracks_in_dynamodb: bool  # the app has `track_subscriptions`, with its tables in the stack

    def allow(self, may: Grants) -> None:
        tables = self.tables
        may.query(tables.inbox, *INBOX.indexes)
        may.table(tables.inbox, "DescribeTable", "GetItem", "BatchGetItem", "PutItem", "UpdateItem")
        may.table(tables.keys, "GetItem", "BatchGetItem", "PutItem")
        may.table(tables.control, "GetItem", "BatchGetItem", "PutItem")
        may.send(self.queues.work)
        may.allow("sqs", ["GetQueueAttributes"], [self.queues.dead_letters.queue_arn])
        if self.event_source:
            may.allow("sqs", ["GetQueueAttributes"], [self.event_source.unstored.queue_arn])
        for secret in (self.secrets.signing, self.secrets.api_key):
            may.read_secret(secret)
            may.write_secret(secret)
        for database in self.databases:
            may.read_secret(database)
        may.allow("cloudwatch", ["PutMetricData"], ["*"], {"cloudwatch:namespace": NAMESPACE})
        if self.tracks_in_dynamodb:  # for `verify`, to find a stale subscription
            may.table(tables.of_app[STATES.name], "BatchGetItem")
        self._allow_erase(may)
        self._allow_doctor(may)

    def _allow_erase(self, may: Grants) -> None:
        """Allow `erase` to find and remove an owner in the ledgers and the tracker's tables."""
        may.table(self.tables.keys, "Scan", "UpdateItem")
        if not self.tracks_in_dynamodb:  # a table with one of those names is then the user's own
            return
        of_app = self.tables.of_app
        may.table(of_app[STATES.name], "Scan", "GetItem", "UpdateItem", "ConditionCheckItem")
        may.table(of_app[ROWS.name], "Query", "GetItem", "UpdateItem")
        if OWNERS.name in of_app:
            may.table(of_app[OWNERS.name], "DeleteItem")

    def _allow_doctor(self, may: Grants) -> None:
        topic = self.alarms.topic
        may.allow("cloudwatch", ["DescribeAlarms"], [alarm.alarm_arn for alarm in self.alarms.all])
        may.allow("sns", ["GetTopicAttributes", "ListSubscriptionsByTopic"], [topic.topic_arn])
        may.allow("lambda", ["GetAccountSettings"], ["*"])
        may.use_key(topic.master_key, "DescribeKey", "GetKeyPolicy")
