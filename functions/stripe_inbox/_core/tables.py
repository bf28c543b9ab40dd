"""Tables and indexes, described once for the CDK, the local runner and the test kit."""

from dataclasses import dataclass

from stripe_inbox.errors import NewerFormatError


def require_known_format(version: int, newest: int) -> None:
    """Refuse an item that a later release wrote. Each kind of item has a format of its own."""
    if version > newest:
        raise NewerFormatError(
            f"This item has format {version}, and this release reads up to {newest}. "
            "Upgrade stripe-inbox."
        )


@dataclass(frozen=True)
class Index:
    """A global index with a string partition key and a numeric sort key."""

    name: str
    partition_key: str
    sort_key: str
    include: tuple[str, ...] = ()  # projected besides the keys


@dataclass(frozen=True)
class Table:
    """A DynamoDB table with string keys. Get one from `app.table`, and pass it to `op`'s methods.

    Attributes:
        name: What the app calls the table. Its name on AWS is a different one.
        partition_key: The name of its partition key.
        sort_key: The name of its sort key, or None.
    """

    name: str
    partition_key: str
    sort_key: str | None = None
    indexes: tuple[Index, ...] = ()
    ttl_attribute: str | None = None
    streamed: bool = False  # with new images

    @property
    def key_names(self) -> tuple[str, ...]:
        return (self.partition_key, self.sort_key) if self.sort_key else (self.partition_key,)


# No index projects an attribute that a claim changes, so a claim costs no index write.
BY_STATE = Index("by-lane", "lane", "due", include=("kind", "received_at", "replayed_at"))
BY_TIME = Index("by-time", "time_shard", "received_at")
BY_TYPE = Index("by-type", "type_shard", "received_at")
BY_CUSTOMER = Index("by-customer", "customer", "received_at")
BY_OBJECT = Index("by-object", "object_id", "received_at")
BY_OWNER = Index("by-owner", "owner", "received_at")  # empty, and so free, with no `owner=`

INBOX = Table(
    "inbox",
    "id",
    indexes=(BY_STATE, BY_TIME, BY_TYPE, BY_CUSTOMER, BY_OBJECT, BY_OWNER),
    ttl_attribute="expires_at",
    streamed=True,
)
KEYS = Table("keys", "id")
CONTROL = Table("control", "id", ttl_attribute="expires_at")
