"""Clients for DynamoDB, SQS, Secrets Manager, Stripe and the log.

Their waits are bounded here, since the AWS SDK's defaults outlast any of our Lambdas.
"""

from botocore.config import Config
from botocore.exceptions import ClientError

# Enough to keep a CPU busy while the others wait for AWS, and within the pools below.
THREADS = 16

# Left to itself, botocore composes this header twice for each call: a tenth of the call's CPU time.
_USER_AGENT = "stripe-inbox"

# For ingest: one try of at most two seconds. It retries by itself, while its own time lasts.
HASTY = Config(
    connect_timeout=0.5,
    read_timeout=1.5,
    retries={"mode": "standard", "total_max_attempts": 1},
    user_agent=_USER_AGENT,
    parameter_validation=False,  # every request on this path is of our own making
    tcp_keepalive=True,
    max_pool_connections=32,
)

PATIENT = Config(
    connect_timeout=1,
    read_timeout=4,
    retries={"mode": "standard", "total_max_attempts": 3},
    user_agent=_USER_AGENT,
    tcp_keepalive=True,
    max_pool_connections=32,
)


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
