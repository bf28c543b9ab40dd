"""A database's address, from a DSN or from RDS's JSON, by libpq's names."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from stripe_inbox.errors import ConfigurationError

TIMEOUTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 5000,  # a link that died while the Lambda was frozen sends no reset
    "keepalives_idle": 5,
}
HOST_VARIABLES = ("PGHOST", "PGPORT", "PGDATABASE")
_RDS_FIELDS = {"username": "user", **{n: n for n in ("password", "host", "port", "dbname")}}
_DRIVER_IN_URL = re.compile(r"^postgresql\+\w+:")  # as SQLAlchemy writes it


def with_host(address: str, variables: Mapping[str, str]) -> str:
    """Add the host, port and database in libpq's variables to a secret that has no host.

    The secret that RDS manages holds only a login.
    """
    with suppress(ValueError):
        fields = json.loads(address)
        if isinstance(fields, dict) and not fields.get("host") and variables.get("PGHOST"):
            where = {
                "host": variables["PGHOST"],
                "port": fields.get("port") or variables.get("PGPORT", 5432),
                "dbname": fields.get("dbname") or variables.get("PGDATABASE"),
            }
            return json.dumps(fields | where)
    return address


def parameters_in(
    address: str, parse_dsn: Callable[[str], dict[str, Any]], refusal: type[Exception]
) -> dict[str, Any]:
    address = with_host(address, os.environ).strip()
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
        "JSON with host, username, password, and optionally port and dbname. For a secret with no "
        "host, set PGHOST and PGDATABASE in the construct's environment=."
    )
