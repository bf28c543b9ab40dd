import json

from typer.testing import CliRunner

from stripe_inbox.cli import app
from tests.keys.shop import Shop, paid


def test_the_printed_sql_makes_a_working_store_and_can_run_again(in_process, postgres, database):
    printed = CliRunner().invoke(app, ["schema"], env={"COLUMNS": "30"}).stdout
    database.run("DROP TABLE stripe_inbox_keys")
    database.run(printed)
    shop = Shop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    database.run(printed)

    shop.assert_granted_once()
    assert json.loads(CliRunner().invoke(app, ["schema", "--json"]).stdout) == {"sql": printed}


def test_the_first_releases_table_is_enough_and_the_printed_sql_adds_the_rest(
    in_process, postgres, database
):
    database.run("DROP TABLE stripe_inbox_state, stripe_inbox_subscriptions")
    shop = Shop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    database.run(CliRunner().invoke(app, ["schema"]).stdout)

    shop.assert_granted_once()
    for name in ("state", "subscriptions", "subscriptions_owner"):
        assert database.run("SELECT to_regclass(%s)", f"stripe_inbox_{name}") != [(None,)]
