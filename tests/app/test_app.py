"""A mistake in an app is named when it is imported."""

from contextlib import asynccontextmanager

import pytest

from stripe_inbox import App
from stripe_inbox._app.loading import load_app
from stripe_inbox._core.event_types import matches
from stripe_inbox.errors import ConfigurationError


def by_id(event):
    return event.id


def handler(event, op):
    return None


async def generator(event, op):
    yield


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda app: app.operation("a", on="*"), "needs key="),
        (lambda app: app.operation("a", on="*", key="id"), "function of"),
        (lambda app: app.operation("a#b", on="*", key=by_id), "cannot name"),
        (lambda app: app.operation("a", on=[], key=by_id), "Give an event type"),
        (lambda app: app.operation("a", on="a.b, a.c", key=by_id), "Give an event type"),
        (lambda app: app.operation("a", on="*", key=by_id, retry_for=60), "timedelta"),
        (lambda app: app.operation("a", on="*", key=by_id)(generator), "not a generator"),
        (lambda app: app.operation("a", on="*", key=by_id)(by_id), r"\(event, op\)"),
        (lambda app: [app.operation("a", on="*", key=by_id)(handler) for _ in "12"], "twice"),
        (lambda app: app.table("t", partition_key="a", sort_key="a"), "different attribute"),
        (lambda app: app.around(handler), r"\(run\)"),
        (lambda app: app.around(lambda run: (yield)), "contextlib.contextmanager"),
        (lambda app: app.around(asynccontextmanager(generator)), "not an async"),
        (lambda app: app.secret("token"), "inside a handler"),
    ],
)
def test_registration(mistake, cause):
    with pytest.raises(ConfigurationError, match=cause):
        mistake(App())


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("handlers.py", "MODULE:ATTRIBUTE"),
        ("absent:app", "no module 'absent'"),
        ("misnamed:app", "Use misnamed:inbox"),
        ("broken:app", r"failed at broken\.py:2\. ModuleNotFoundError"),
    ],
)
def test_loading(tmp_path, monkeypatch, reference, cause):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "misnamed.py").write_text("from stripe_inbox import App\ninbox = App()\n")
    (tmp_path / "broken.py").write_text("\nimport not_installed\n")

    with pytest.raises(ConfigurationError, match=cause):
        load_app(reference, tmp_path)


@pytest.mark.parametrize(
    ("pattern", "event_type", "expected"),
    [
        ("invoice.*", "invoice.paid", True),
        ("invoice.*", "invoiceitem.created", False),
        ("invoice.paid", "v1.invoice.paid", False),
        ("v2.core.account[identity].updated", "v2.core.account[identity].updated", True),
    ],
)
def test_patterns(pattern, event_type, expected):
    assert matches([pattern], event_type) is expected


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("invoice.payed", "invoice.paid"),
        ("v1.invoice.payed", "v1.invoice.paid"),
        ("Invoice.Paid", "invoice.paid"),
    ],
)
def test_an_unknown_type_is_a_warning_that_names_the_likely_one(typo, meant):
    app = App()
    with pytest.warns(UserWarning, match=f"Did you mean '{meant}'") as caught:
        app.operation("grant", on=["invoice.*", "charge.failed", typo], key=str)(lambda e, op: None)
    assert ([each.filename for each in caught], list(app.operations)) == ([__file__], ["grant"])
