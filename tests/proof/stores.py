"""The SQL stores whose crash points are tried."""

from tests.proof.postgres import PostgresBusiness

SQL_BUSINESSES = [
    PostgresBusiness,
]
