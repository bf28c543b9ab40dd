"""The work queue, its dead letters and its retries. Messages hold ids only, so none is retained."""

from aws_cdk import Duration
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stripe_inbox_cdk import findings

# A worker that hangs blocks its customer's group for as long as its message is hidden. AWS advises
# six timeouts, to ride out throttling; here the sweeper does that, so just past the lease will do.
_VISIBILITY_MARGIN_SECONDS = 30
# Each receive blocks the message's group for a while, and the sweeper retries the row regardless.
_RECEIVES = 3


class Queues(Construct):
    def __init__(self, scope: Construct, id: str, timeout: Duration, key: kms.IKey | None) -> None:
        super().__init__(scope, id)
        encryption = sqs.QueueEncryption.KMS if key else sqs.QueueEncryption.SQS_MANAGED
        self.dead_letters = sqs.Queue(
            self,
            "DeadLetters",
            fifo=True,
            retention_period=Duration.days(14),
            encryption=encryption,
            encryption_master_key=key,
            enforce_ssl=True,
        )
        self.work = sqs.Queue(
            self,
            "Work",
            fifo=True,
            deduplication_scope=sqs.DeduplicationScope.MESSAGE_GROUP,
            fifo_throughput_limit=sqs.FifoThroughputLimit.PER_MESSAGE_GROUP_ID,
            visibility_timeout=Duration.seconds(timeout.to_seconds() + _VISIBILITY_MARGIN_SECONDS),
            dead_letter_queue=sqs.DeadLetterQueue(
                queue=self.dead_letters, max_receive_count=_RECEIVES
            ),
            encryption=encryption,
            encryption_master_key=key,
            enforce_ssl=True,
        )
        self.retries = sqs.Queue(
            self,
            "Retries",
            # By then the longest delay is over, and the sweeper has run.
            retention_period=Duration.minutes(20),
            visibility_timeout=Duration.seconds(30),  # the relay's timeout
            encryption=encryption,
            encryption_master_key=key,
            enforce_ssl=True,
        )
        findings.explain_retry_queue(self.retries)
