"""Operation keys. This encoding is permanent: a change would run every operation again."""

import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from stripe_inbox.errors import InvalidKeyError

KeyValue = str | int | tuple[str | int, ...]

_LONGEST_READABLE = 512  # bytes; a longer key is stored as its hash
# The separator, the escape itself, and what DynamoDB, Postgres or a terminal would mangle.
_ESCAPED = re.compile("[#%\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class OperationKey:
    """What `key=` returned, encoded as text, with the name of the operation that it is for."""

    operation: str
    text: str  # the parts, escaped and joined with "#"

    @classmethod
    def of(cls, operation: str, value: object) -> Self:
        parts = value if isinstance(value, tuple) else (value,)
        if not parts:
            raise InvalidKeyError(
                f"The key of {operation!r} is an empty tuple. Return at least one part."
            )
        text = "#".join(_encode(operation, place, part) for place, part in enumerate(parts, 1))
        if len(text.encode()) > _LONGEST_READABLE:
            text = "#" + _digest(text)  # no readable key starts with "#": no part is empty
        return cls(operation, text)

    @property
    def id(self) -> str:
        return f"{self.operation}#{self.text}"  # an operation's name never holds "#"

    @property
    def idempotency_key(self) -> str:
        return "op_" + _digest(self.id)[:40]

    def message_id(self, sender: str, number: int) -> str:
        """The id, and idempotency key, of this operation's nth message to a sender."""
        return "msg_" + _digest(f"{sender}#{number}#{self.id}")[:40]


def _encode(operation: str, place: int, part: object) -> str:
    if isinstance(part, int) and not isinstance(part, bool):
        return str(int(part))
    if isinstance(part, str) and part:
        return _ESCAPED.sub(_escape, part)
    if part is None or part == "":
        raise InvalidKeyError(
            f"Part {place} of the key of {operation!r} is {part!r}, which would merge unrelated "
            "events. Key on a field that is always there, or leave such events out with `when=`."
        )
    raise InvalidKeyError(
        f"Part {place} of the key of {operation!r} is a {type(part).__name__}. "
        "Return a string, an integer, or a tuple of those."
    )


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode("utf-8", "surrogatepass"))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
