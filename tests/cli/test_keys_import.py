import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from stripe_inbox import App, Postgres, billing
from stripe_inbox._core.settings import parameter_path
from stripe_inbox._keys.deployed import DSN_VARIABLE
from stripe_inbox._keys.dynamodb import DynamoKeys
from tests.support.alchemy import store_on, url_of
from tests.support.postgres import PASSWORD, Database
from tests.support.shop import Shop, balances, event
from tests.support.stepper import Killed


@pytest.fixture
def load(cli, tmp_path):
    def load(content, *options, operation="grant"):
        (tmp_path / "keys.csv").write_text(content)
        return cli("keys", "import", "--operation", operation, tmp_path / "keys.csv", *options)

    return load


@pytest.fixture
def stepper(deploy, monkeypatch):
    stepper = deploy()
    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: stepper.clock)
    return stepper


def counts(result):
    found = json.loads(result.stdout)
    names = ("imported", "already_imported", "already_committed", "held")
    return {name: found[name] for name in names if found[name]}


def test_a_column_too_many_is_refused_where_a_trigger_brings_the_key(deploy, load, stack):
    stepper, app = deploy(), Shop(on=billing.invoice_paid(), key=None).app
    stepper.runtime.session.client("ssm").put_parameter(
        Name=parameter_path(stack, "Inbox", "app"),
        Value=json.dumps(app.manifest().to_dict()),
        Type="String",
        Overwrite=True,
    )

    result = load("invoice_id,credits\nin_1,500\n", "--yes")

    assert (result.exit_code, stepper.claims()) == (1, {})
    assert "Row 2 has 2 columns" in result.stderr


def test_an_imported_key_stops_its_grant_and_no_other(stepper, load):
    result = load("invoice\nin_1\nin_3\nin_1\n", "--yes", "--json")
    assert counts(result) == {"imported": 2, "already_imported": 1}
    stepper.deliver(event("evt_1", id="in_1"), event("evt_2", id="in_2"))

    assert stepper.rows()["evt_1"] == "processed"
    assert stepper.outcomes("evt_1") == {"grant": "duplicate"}
    assert stepper.claims() == {"grant#in_1": None, "grant#in_2": "evt_2", "grant#in_3": None}
    assert (balances(stepper), len(stepper.shop.receipts)) == ({"cus_1": 500}, 1)


def test_columns_are_encoded_as_the_handlers_own_key_is(stepper, load):
    long = "x" * 600
    shop = Shop(key=lambda event: (event.customer, event.object["seat"], event.object["note"]))
    stepper.deploy(shop.app)
    load(f"cus_1;7;50%off\ncus_1;8;{long}\n", "--yes")
    stepper.deliver(event("evt_1", seat=7, note="50%off"), event("evt_2", seat=8, note=long))

    assert stepper.outcomes("evt_1") == stepper.outcomes("evt_2") == {"grant": "duplicate"}
    assert shop.runs == []


def test_a_second_run_changes_nothing_and_names_what_both_systems_did(stepper, load):
    stepper.deliver(event("evt_1", id="in_1"))
    load("in_1\nin_2\n", "--yes")
    before = stepper.scan(stepper.settings.keys_table)
    stepper.clock.sleep(3600)
    result = load("in_1\nin_2\n", "--yes", "--json")

    assert counts(result) == {"already_imported": 1, "already_committed": 1}
    assert "already committed 1 key, such as grant#in_1" in result.stderr
    assert stepper.scan(stepper.settings.keys_table) == before
    assert stepper.claims()["grant#in_1"] == "evt_1"


def test_a_live_claim_is_left_alone_and_a_lapsed_one_is_taken(stepper, load):
    stepper.after("UpdateItem", Killed(), table="keys")
    with pytest.raises(Killed):
        stepper.deliver(event())
    result = load("in_1\n", "--yes", "--json")
    assert (result.exit_code, counts(result)) == (1, {"held": 1})
    assert stepper.claims() == {"grant#in_1": "held"}

    stepper.clock.sleep(600)
    assert counts(load("in_1\n", "--yes", "--json")) == {"imported": 1}
    stepper.wait(minutes=10)
    assert (stepper.outcomes("evt_1"), balances(stepper)) == ({"grant": "duplicate"}, {})


def test_nothing_is_written_without_a_sound_file_a_known_operation_and_consent(stepper, load):
    many = "".join(f"in_{n}\n" for n in range(2 * DynamoKeys.import_batch_size))
    for result, message in [
        (load(many + "1.2E+11\n", "--yes"), "Row 1001, column 1"),
        (load("in_1\n", "--yes", operation="grnat"), "It has: grant."),
        (load("in_1\n"), "Pass --yes"),
    ]:
        assert result.exit_code == 1
        assert message in result.stderr

    preview = load("customer;bonus\ncus_1;welcome\n", "--dry-run")
    for understood in ("1, each of 2 parts", "customer, bonus", "('cus_1', 'welcome')"):
        assert understood in preview.stdout
    assert "All 2 columns make up the key" in preview.stderr
    assert "not paused" in preview.stderr
    assert stepper.claims() == {}


def test_a_run_that_is_cut_short_says_so_and_the_next_finishes_it(stepper, load, monkeypatch):
    add = DynamoKeys.import_keys

    def add_until_the_third(self, key_ids):
        if "grant#in_3" in key_ids:
            raise OSError("The network is down.")
        return add(self, key_ids)

    monkeypatch.setattr(DynamoKeys, "import_batch_size", 2)
    monkeypatch.setattr("stripe_inbox.cli._keys._LOGGED_EVERY", 2)
    with monkeypatch.context() as outage:
        outage.setattr(DynamoKeys, "import_keys", add_until_the_third)
        result = load("in_1\nin_2\nin_3\n", "--yes")
    assert result.exit_code == 1
    assert "Importing 2 of 3\nStopped after 2 of 3 keys, and up to 1 more may" in result.stderr

    result = load("in_1\nin_2\nin_3\n", "--yes", "--json")
    assert counts(result) == {"imported": 1, "already_imported": 2}


@pytest.mark.parametrize(
    ("presses", "stored", "report"),
    [
        (1, 4, "Stopped after 4 of 6 keys. Run this again"),
        (2, 1, "Stopped after 0 of 6 keys, and up to 4 more may have been imported."),
    ],
)
def test_ctrl_c_within_a_batch_gives_the_true_count(
    stepper, load, monkeypatch, presses, stored, report
):
    add = DynamoKeys.import_keys

    def add_around_ctrl_c(self, key_ids):
        first = add(self, key_ids[:1])
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return first + add(self, key_ids[1:])

    monkeypatch.setattr(DynamoKeys, "import_batch_size", 4)
    monkeypatch.setattr(DynamoKeys, "import_keys", add_around_ctrl_c)
    result = load("".join(f"in_{n}\n" for n in range(6)), "--yes")

    assert (result.exit_code, len(stepper.claims())) == (130, stored)
    assert report in result.stderr


@pytest.fixture
def database():
    with closing(Database()) as database:
        database.run("CREATE TABLE grants (invoice text)")
        yield database


@pytest.fixture
def on_postgres(deploy, database, stack):
    def on_postgres(store):
        app = App(store=store)

        @app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])
        def grant(event, op):
            op.sql.execute("INSERT INTO grants VALUES (%s)", [event.object["id"]])

        stepper = deploy(secrets={"database": database.dsn})
        stepper.deploy(app)
        stepper.runtime.session.client("ssm").put_parameter(
            Name=parameter_path(stack, "Inbox", "app"),
            Value=json.dumps(app.manifest().to_dict()),
            Type="String",
            Overwrite=True,
        )
        return stepper

    return on_postgres


def test_keys_go_to_postgres_by_the_recorded_secret(on_postgres, database, load):
    with closing(Postgres(secret="database")) as store:
        stepper = on_postgres(store)
        stepper.deliver(event("evt_1", id="in_1"))
        assert PASSWORD not in load("in_1\nin_2\n", "--dry-run").output
        first, second = (load("in_1\nin_2\n", "--yes", "--json") for _ in range(2))
        stepper.deliver(event("evt_2", id="in_2"), event("evt_3", id="in_3"))

    assert counts(first) == {"imported": 1, "already_committed": 1}
    assert counts(second) == {"already_imported": 1, "already_committed": 1}
    assert database.keys() == {"grant#in_1": "evt_1", "grant#in_2": None, "grant#in_3": "evt_3"}
    assert database.run("SELECT invoice FROM grants ORDER BY 1") == [("in_1",), ("in_3",)]
    assert (stepper.outcomes("evt_2"), stepper.claims()) == ({"grant": "duplicate"}, {})


def test_without_a_secret_the_dsn_comes_from_a_variable(on_postgres, database, load, monkeypatch):
    on_postgres(Postgres(dsn=database.dsn))
    assert DSN_VARIABLE in load("in_1\n", "--yes").stderr

    monkeypatch.setenv(DSN_VARIABLE, database.dsn)
    assert load("in_1\n", "--yes").exit_code == 0
    database.run(f"REVOKE INSERT ON stripe_inbox_keys FROM {database.user}")
    assert "Grant the user SELECT and INSERT" in load("in_2\n", "--yes").stderr
    assert database.keys() == {"grant#in_1": None}


def test_keys_go_to_a_sqlalchemy_stores_database(on_postgres, database, load, monkeypatch):
    with store_on(database, "asyncpg") as store:
        stepper = on_postgres(store)
        url = url_of(database.dsn, "asyncpg").render_as_string(hide_password=False)
        monkeypatch.setenv(DSN_VARIABLE, url)
        assert load("in_1\n", "--yes").exit_code == 0
        stepper.deliver(event("evt_1", id="in_1"))

    assert (stepper.outcomes("evt_1"), stepper.claims()) == ({"grant": "duplicate"}, {})
    assert database.keys() == {"grant#in_1": None}


def test_a_key_whose_postgres_claim_is_given_up_is_still_imported(on_postgres, database, load):
    on_postgres(Postgres(secret="database"))
    waiting = "SELECT 1 FROM pg_stat_activity WHERE usename = %s AND wait_event_type = 'Lock'"
    finished = threading.Event()

    def give_up_once_the_import_waits(worker):
        while not database.run(waiting, database.user) and not finished.wait(0.01):
            pass
        worker.rollback()

    with psycopg.connect(database.dsn) as worker, ThreadPoolExecutor() as pool:
        worker.execute("INSERT INTO stripe_inbox_keys (id, format) VALUES ('grant#in_1', 1)")
        pool.submit(give_up_once_the_import_waits, worker)
        try:
            result = load("in_1\n", "--yes", "--json")
        finally:
            finished.set()
    assert counts(result) == {"imported": 1}
    assert database.keys() == {"grant#in_1": None}


def test_close_marks_a_key_in_postgres_or_changes_nothing(on_postgres, database, cli, monkeypatch):
    with closing(Postgres(dsn=database.dsn)) as store:
        stepper, close = on_postgres(store), ("close", "evt_1", "--reason", "by hand", "--yes")
        monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: stepper.clock)
        database.run("ALTER TABLE grants ADD CONSTRAINT broken CHECK (false)")
        stepper.deliver(event("evt_1", id="in_1", status="paid"))
        stepper.clock.sleep(30 * 86400)
        stepper.wait(minutes=10)
        database.run("ALTER TABLE grants DROP CONSTRAINT broken")
        assert DSN_VARIABLE in cli(*close).stderr
        assert stepper.rows() == {"evt_1": "dead"}

        monkeypatch.setenv(DSN_VARIABLE, database.dsn)
        assert cli(*close).exit_code == 0
        stepper.deliver(event("evt_2", id="in_1", status="paid"))
        assert stepper.outcomes("evt_2") == {"grant": "skipped"}
        assert database.run("SELECT invoice FROM grants") == []

        assert cli("close", "evt_1", "--undo", "--yes").exit_code == 0
        stepper.drain()
    assert database.run("SELECT invoice FROM grants") == [("in_1",)]
