import pytest

from stripe_inbox import App
from stripe_inbox._dev.emulator import ministack
from stripe_inbox._dev.runner import local_inbox
from stripe_inbox.errors import OperationHeldError


def start(endpoint, name, **options):
    app = App()
    app.operation(name, on="invoice.paid", key=str, **options)(lambda event, op: None)
    with local_inbox(app, handlers="unused:app", endpoint=endpoint, log=print) as inbox:
        store = app.store.open(inbox.runtime.inbox, None)
        inbox.runtime.memory.note_commit(name, app.manifest(), store)
        return inbox.runtime.memory.read()


@pytest.mark.slow
def test_dev_refuses_to_start_a_renamed_operation():
    with ministack() as endpoint:
        start(endpoint, "grant")
        with pytest.raises(OperationHeldError, match='formerly="grant"'):
            start(endpoint, "credit")
        assert start(endpoint, "credit", formerly="grant")["grant"].names == {"grant", "credit"}
