"""The secret that RDS manages, which holds a login and no host."""

import json
from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict

from stripe_inbox import Postgres
from stripe_inbox._keys.deployed import open_deployed
from stripe_inbox._keys.postgres.address import with_host
from tests.keys.shop import Shop, paid


@pytest.fixture
def variables(database):
    dsn = conninfo_to_dict(database.dsn)
    return {"PGHOST": dsn["host"], "PGPORT": dsn["port"], "PGDATABASE": dsn["dbname"]}


@pytest.fixture
def shop(in_process, database, variables):
    secrets = {"database": login(database, conninfo_to_dict(database.dsn)["password"])}
    with closing(Postgres(secret="database")) as store:
        yield Shop(in_process, store, database, secrets=secrets, database_host=variables)


def login(database, password):
    return json.dumps({"username": database.user, "password": password})


def test_the_consumer_takes_the_host_from_its_variables_and_survives_a_rotation(
    shop, database, variables, monkeypatch
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    shop.stepper.deliver(paid("evt_1", "in_1"))

    database.run(f"ALTER USER {database.user} PASSWORD 'n@w|pw'")
    shop.stepper.secretsmanager.put_secret_value(
        SecretId=shop.stepper.settings.secrets["database"], SecretString=login(database, "n@w|pw")
    )
    database.drop_connections()
    shop.stepper.deliver(paid("evt_2", "in_2"))

    assert (shop.stepper.row("evt_2").state, shop.stepper.row("evt_2").attempts) == ("processed", 1)
    assert (shop.keys(), shop.balance()) == ({"grant#in_1": "evt_1", "grant#in_2": "evt_2"}, 1000)


def test_a_command_takes_it_from_the_stack_and_not_from_its_shell(shop, monkeypatch):
    monkeypatch.setenv("PGDATABASE", "another")
    runtime, manifest = shop.stepper.runtime, shop.stepper.app.manifest()
    with closing(
        open_deployed(manifest.operations["grant"], runtime.inbox, runtime.secrets)
    ) as keys:
        keys.import_keys(["grant#in_1"])
    assert list(shop.keys()) == ["grant#in_1"]


def test_the_variables_name_the_database_only_for_a_secret_with_no_host():
    variables = {"PGHOST": "ours", "PGDATABASE": "shop"}
    where = {"host": "ours", "port": 5432, "dbname": "shop"}
    assert json.loads(with_host('{"username": "me"}', variables)) == {"username": "me"} | where
    for whole in ('{"host": "theirs", "username": "me"}', "postgresql://theirs/db"):
        assert with_host(whole, variables) == whole
