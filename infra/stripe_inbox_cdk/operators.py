"""Every call that the `stripe-inbox` commands make."""

from collections.abc import Sequence
from dataclasses import dataclass

from aws_cdk import aws_secretsmanager as secretsmanager

from stripe_inbox._core.monitoring import NAMESPACE
from stripe_inbox._core.tables import INBOX
from stripe_inbox_cdk.access import Grants
from stripe_inbox_cdk.event_source import EventSource
from stripe_inbox_cdk.monitoring.alarms import Alarms
from stripe_inbox_cdk.queues import Queues
from stripe_inbox_cdk.secrets import Secrets
from stripe_inbox_cdk.tables import Tables


@dataclass(frozen=True)
class Operators:
    tables: Tables
    queues: Queues
    secrets: Secrets
    alarms: Alarms
    databases: Sequence[secretsmanager.ISecret]  # those that hold keys
    event_source: EventSource | None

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
        self._allow_doctor(may)

    def _allow_doctor(self, may: Grants) -> None:
        topic = self.alarms.topic
        may.allow("cloudwatch", ["DescribeAlarms"], [alarm.alarm_arn for alarm in self.alarms.all])
        may.allow("sns", ["GetTopicAttributes", "ListSubscriptionsByTopic"], [topic.topic_arn])
        may.allow("lambda", ["GetAccountSettings"], ["*"])
        may.use_key(topic.master_key, "DescribeKey", "GetKeyPolicy")
