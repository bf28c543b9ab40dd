"""Emptying our tables in a test's database, and in no other."""

import re
from datetime import timedelta

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys import ReadSecret, Store
from stripe_inbox._keys.postgres import SqlStore
from stripe_inbox._keys.postgres.driver import begin
from stripe_inbox._keys.postgres.schema import TABLES
from stripe_inbox.errors import ConfigurationError

_FOR_TESTS = re.compile(r'"?tests?(?![a-z])|.*_tests?"?$', re.IGNORECASE)
_LONGEST = timedelta(minutes=1)


def empty_for_a_test(store: Store, read_secret: ReadSecret, clock: Clock) -> None:
    """Delete every row of our tables, if the database or its schema is named like a test's.

    It uses the store's own connection, which a test may hold in a transaction of its own.
    """
    if not isinstance(store, SqlStore):
        return  # the harness made its tables
    transaction = begin(store.driver(read_secret), clock, clock.now() + _LONGEST, for_handler=False)
    try:
        [(database,)] = transaction.run("SELECT current_database()::text")
        schema = transaction.tables["keys"].rpartition(".")[0]
        if not (_FOR_TESTS.match(database) or _FOR_TESTS.match(schema)):
            raise ConfigurationError(
                f"The keys in the database {database} were left alone, since real ones must never "
                'be deleted. Use a database or a schema named like "test_shop" or "shop_test".'
            )
        for name in TABLES:
            transaction.run(f"DELETE FROM {{{name}}}")
        transaction.finish()
    finally:
        transaction.close()
