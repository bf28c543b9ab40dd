import json

from typer.testing import CliRunner

from stripe_inbox.cli import app
from tests.keys.shop import Shop, paid


def test_the_printed_sql_makes_a_working_store_and_can_run_again(on_ministack, postgres, database):
    printed = CliRunner().invoke(app, ["schema"], env={"COLUMNS": "30"}).stdout
    database.run("DROP TABLE stripe_inbox_keys")
    database.run(printed)
    shop = Shop(on_ministack, postgres, database)
    shop.stepper.deliver(paid())
    database.run(printed)

    shop.assert_granted_once()
    assert json.loads(CliRunner().invoke(app, ["schema", "--json"]).stdout) == {"sql": printed}
