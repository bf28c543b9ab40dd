"""A database's address, from a DSN or from RDS's JSON, by libpq's names."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stripe_inbox.errors import ConfigurationError

TIMEOUTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 5000,  # a link that died while the Lambda was frozen sends no reset
    "keepalives_idle": 5,
}
_RDS_FIELDS = {"username": "user", **{n: n for n in ("password", "host", "port", "dbname")}}
_DRIVER_IN_URL = re.compile(r"^postgresql\+\w+:")  # as SQLAlchemy writes it


def parameters_in(
    address: str, parse_dsn: Callable[[str], dict[str, Any]], refusal: type[Exception]
) -> dict[str, Any]:
    address = address.strip()
    with suppress(refusal, ValueError):
        if address.startswith("{"):
            fields = json.loads(address)
            if fields.get("host") and fields.get("username"):
                named = {ours: fields[its] for its, ours in _RDS_FIELDS.items() if fields.get(its)}
                return {"dbname": "postgres"} | named
        elif address:
            return parse_dsn(_DRIVER_IN_URL.sub("postgresql:", address))
    raise ConfigurationError(
        "The address of Postgres cannot be read. Give a DSN such as "
        "postgresql://user:password@host/database, with special characters percent-encoded, or "
        "JSON with host, username, password, and optionally port and dbname."
    )
