"""The ORM may write only on the connection that holds the key."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections, transaction

from tests.keys.shop import Shop, paid
from tests.support.django import Grant


def grant():
    Grant.objects.create(customer="cus_1", credits=500)


def in_another_thread(work):
    def and_close():
        try:
            work()
        finally:
            connections.close_all()

    async_to_sync(sync_to_async(and_close, thread_sensitive=False))()


@pytest.mark.parametrize("run", [lambda work: work(), in_another_thread], ids=["sync", "async"])
def test_with_the_store_forgotten_the_orm_only_reads(in_process, database, django_settings, run):
    shop = Shop(in_process)
    shop.then = [lambda op: run(grant), lambda op: run(Grant.objects.count)]

    shop.stepper.deliver(paid())
    shop.assert_untouched()
    assert Grant.objects.count() == 0
    assert "store=Django(" in shop.stepper.row("evt_1").error.message

    shop.stepper.wait(minutes=1)
    shop.assert_granted_once()


def test_another_alias_is_written_only_after_the_commit(shop):
    def write():
        connections["lite"].cursor().execute("CREATE TABLE notes (n int)")

    shop.then = [lambda op: write(), lambda op: transaction.on_commit(write)]

    shop.stepper.deliver(paid())
    shop.assert_untouched()
    assert "notes" not in connections["lite"].introspection.table_names()

    shop.stepper.wait(minutes=1)
    shop.assert_granted_once()
    assert "notes" in connections["lite"].introspection.table_names()
    connections["lite"].cursor().execute("DROP TABLE notes")
