"""What every store promises. Each test runs on each of them."""

from datetime import timedelta
from functools import partial

import pytest

from stripe_inbox import Outcome, Reject, RetryLater, Skip, billing
from stripe_inbox._inbox.row import OperationRecord
from stripe_inbox._keys import Commit, Imported
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox.errors import KeyBusyError, StaleReadError
from tests.keys.shop import KEY, Shop, paid, raising
from tests.support.alchemy import NAMES, AlchemyShop, store_on
from tests.support.stepper import Killed, together


@pytest.fixture
def dynamodb_shop(on_ministack):
    return Shop(on_ministack)


@pytest.fixture
def postgres_shop(in_process, postgres, database):
    return Shop(in_process, postgres, database)


def alchemy_shop(driver):
    @pytest.fixture(name=f"{driver}_shop")
    def shop(in_process, database):
        with store_on(database, driver) as store:
            yield AlchemyShop(in_process, store, database)

    return shop


psycopg_shop, psycopg2_shop, asyncpg_shop, psycopg_async_shop = map(alchemy_shop, NAMES)


@pytest.fixture
def django_shop(in_process, database):
    from stripe_inbox.contrib.django import Django
    from tests.support.django import DjangoShop, pointed_at

    with pointed_at(database.dsn):
        yield DjangoShop(in_process, Django(), database)


# A store joins with a fixture `<name>_shop`: a `Shop` whose `credit` writes in that store's way.
@pytest.fixture(params=["dynamodb", "postgres", *NAMES, "django"])
def shop(request):
    return request.getfixturevalue(f"{request.param}_shop")


def test_a_twin_is_held_once_the_keys_are_gone_and_runs_when_they_are_back(shop):
    stepper = shop.stepper
    stepper.deliver(paid())
    if shop.database:  # the consumer stays warm
        shop.database.run("DELETE FROM stripe_inbox_keys")
    else:
        stepper.dynamodb.delete_item(TableName=stepper.settings.keys_table, Key={"id": {"S": KEY}})
        stepper.deploy(stepper.app)
    stepper.deliver(paid("evt_twin"))
    row = stepper.row("evt_twin")
    assert (row.state, row.error.error_class) == ("retrying", "OperationHeldError")
    assert (shop.keys(), shop.balance(), len(shop.sent)) == ({}, 500, 1)

    shop.import_keys("grant", "in_1")
    stepper.wait(minutes=2)
    assert (stepper.outcomes("evt_twin"), shop.balance()) == ({"grant": "duplicate"}, 500)


def test_a_key_commits_once_across_redeliveries_twins_and_years(shop):
    shop.stepper.deliver(paid(), paid(), paid("evt_twin"))
    shop.stepper.clock.sleep(5 * 365 * 86400)
    shop.stepper.deliver(paid("evt_late"))

    shop.assert_granted_once()
    assert len(shop.runs) == 1
    assert shop.stepper.row("evt_1").operations["grant"].result == '{"credits":500}'
    for twin in ("evt_twin", "evt_late"):
        record = shop.stepper.row(twin).operations["grant"]
        assert (record.outcome, record.winner) == ("duplicate", "evt_1")


def test_keys_that_only_look_alike_each_commit(shop):
    invoices = ["in_1", "IN_1", "in_1 ", "in_1'; --", "%s", "é" * 600]
    shop.stepper.deliver(*(paid(f"evt_{n}", invoice) for n, invoice in enumerate(invoices)))

    assert (len(shop.keys()), shop.balance(), len(shop.sent)) == (6, 3000, 6)


@pytest.mark.parametrize(
    ("error", "state"),
    [(OSError(), "retrying"), (RetryLater(5), "retrying"), (Skip(), "ignored"), (Reject(), "dead")],
)
def test_a_handler_that_raises_leaves_nothing_and_frees_the_key(shop, error, state):
    shop.then = [raising(error)]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": state}
    shop.assert_untouched()

    shop.stepper.deliver(paid("evt_twin"))
    assert (list(shop.keys().values()), shop.balance(), len(shop.sent)) == (["evt_twin"], 500, 1)
    assert shop.runs[0] == shop.runs[1]  # op.idempotency_key


def test_a_held_key_means_later_and_never_done(shop):
    def twin_arrives(op):
        shop.stepper.post(paid("evt_twin"))
        shop.stepper.consume("evt_twin")
        raise Skip

    shop.then = [twin_arrives]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": "ignored", "evt_twin": "retrying"}
    assert shop.stepper.outcomes("evt_twin") == {"grant": "waiting"}
    assert shop.stepper.row("evt_twin").error is None
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    assert (list(shop.keys().values()), shop.balance(), len(shop.sent)) == (["evt_twin"], 500, 1)


def test_the_retry_runs_after_a_worker_dies_holding_the_key(shop):
    shop.then = [raising(Killed())]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())
    assert (shop.balance(), shop.messages()) == (0, [])

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_a_worker_that_wakes_after_its_successor_commits_nothing(shop):
    def stall(op):
        if shop.database:
            shop.database.drop_connections()  # as the server's timeout does, in real time
        shop.stepper.wait(minutes=2)

    shop.then = [stall]
    shop.stepper.deliver(paid())

    shop.assert_granted_once()
    assert len(shop.runs) == 2
    assert "lease lost" in [line["message"] for line in shop.stepper.logs()]


def test_racing_threads_commit_each_key_once(shop):
    for invoice in range(4):
        twins = [f"evt_{invoice}_{n}" for n in range(5)]
        for twin in twins:
            shop.stepper.post(paid(twin, f"in_{invoice}"))
        together([partial(shop.stepper.consume, twin) for twin in twins + twins[:1]])
    shop.stepper.wait(minutes=2)

    assert set(shop.stepper.rows().values()) == {"processed"}
    assert (len(shop.runs), shop.balance(), len(shop.sent)) == (4, 2000, 4)
    events = [row for row in shop.stepper.rows() if row.startswith("evt_")]
    winners = [row for row in events if shop.stepper.outcomes(row) == {"grant": "committed"}]
    assert sorted(winners) == sorted(shop.keys().values())


@pytest.fixture
def store(shop):
    return shop.stepper.app.store.open(shop.stepper.runtime.inbox, None)


def lease_on(shop, event_id):
    now = shop.stepper.clock.now()
    shop.stepper.post(paid(event_id))
    return shop.stepper.runtime.inbox.claim(event_id, now, now + timedelta(seconds=30))


def commit(shop, claim, lease):
    done = Commit(lease.row.id, shop.stepper.clock.now())
    record = OperationRecord("grant", Outcome.COMMITTED, done.at)
    try:
        claim.commit(done, [], shop.stepper.runtime.inbox.commit_update(lease, record, None))
    finally:
        claim.release(interrupted=False)


def test_a_look_up_claims_nothing_and_never_calls_a_held_key_unused(shop, store):
    key, lease = OperationKey("grant", "in_1"), lease_on(shop, "evt_1")
    assert (store.look_up(key, lease.until), shop.keys()) == (None, {})

    claim = store.claim(key, lease)
    assert claim.acquire() is None
    with pytest.raises(KeyBusyError):
        store.look_up(key, lease.until)

    commit(shop, claim, lease)
    assert store.look_up(key, lease.until).event_id == "evt_1"


def test_an_imported_key_never_runs_and_a_used_key_stays_as_it_is(shop, store):
    shop.stepper.deliver(paid())
    assert store.import_keys([KEY, "grant#in_2"]) == [Imported.COMMITTED, Imported.NEW]
    assert store.import_keys(["grant#in_2"]) == [Imported.BEFORE]

    store.close()
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert shop.stepper.outcomes("evt_2") == {"grant": "duplicate"}
    assert shop.keys() == {KEY: "evt_1", "grant#in_2": None}
    assert (shop.balance(), len(shop.sent)) == (500, 1)


def test_a_closed_key_is_skipped_until_it_is_reopened_and_no_other_reopens(shop, store):
    shop.stepper.deliver(paid())
    store.import_keys(["grant#in_3"])
    ids = [KEY, "grant#in_2", "grant#in_3"]
    assert store.import_keys(ids, closed=True) == [
        Imported.COMMITTED,
        Imported.NEW,
        Imported.BEFORE,
    ]
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert (shop.stepper.outcomes("evt_2"), shop.balance()) == ({"grant": "skipped"}, 500)

    store.reopen_keys(ids)

    shop.stepper.deliver(paid("evt_3", "in_2"))
    assert [shop.keys()[each] for each in ids] == ["evt_1", "evt_3", None]
    assert shop.balance() == 1000


def count_up(shop, store, number):
    lease = lease_on(shop, f"evt_{number}")
    claim = store.claim(OperationKey("grant", f"in_{number}"), lease)
    claim.acquire()
    try:
        seen = int(claim.read_state("count") or 0)
    except KeyBusyError:
        claim.release(interrupted=False)
        raise
    claim.write_state("count", str(seen + 1))
    return seen, claim, lease


def test_state_commits_with_its_key_or_not_at_all(shop, store):
    _, abandoned, _ = count_up(shop, store, 1)
    abandoned.release(interrupted=False)

    for expected, number in enumerate((2, 3)):
        seen, claim, lease = count_up(shop, store, number)
        assert seen == expected
        commit(shop, claim, lease)


def test_two_keys_cannot_both_commit_on_one_reading_of_the_state(shop, store):
    _, first, first_lease = count_up(shop, store, 1)

    def overtake():
        commit(shop, *count_up(shop, store, 2)[1:])
        commit(shop, first, first_lease)

    with pytest.raises((KeyBusyError, StaleReadError)):
        overtake()
    first.release(interrupted=False)
    assert not {"grant#in_1", "grant#in_2"} <= set(shop.keys())


def test_a_subscription_row_commits_with_its_key_or_not_at_all(shop, in_process):
    app = shop.release(store=shop.stepper.app.store)
    billing.track_subscriptions(app, store=app.store)
    shop.stepper = in_process(app)
    store = app.store.open(shop.stepper.runtime.inbox, None)
    row = {"customer": "cus_1", "product": "prod_1", "subscription": "sub_1", "status": "active"}
    row |= {"owner": "7", "guessed": False, "last_event_id": "evt_1", "version": 1}
    row |= dict.fromkeys(["price", "quantity", "current_period_end", "account"])
    row |= dict.fromkeys(["cancel_at", "trial_end", "pause_collection"])

    seen = []
    for number in range(3):
        lease = lease_on(shop, f"evt_{number}")
        claim = store.claim(OperationKey("grant", f"in_{number}"), lease)
        claim.acquire()
        kept = claim.subscriptions("cus_1")
        seen.append((kept.read_state("sub_1"), kept.read_row("prod_1")))
        kept.write_state("sub_1", "state")
        kept.write_row(row)
        if number == 1:
            commit(shop, claim, lease)
        claim.release(interrupted=False)
    assert seen == [(None, None), (None, None), ("state", row)]
