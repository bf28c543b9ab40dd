"""The recipes for Sentry and OpenTelemetry, as printed, with the real libraries."""

import pytest
import sentry_sdk
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.transport import Transport

from stripe_inbox import billing, testing
from tests.docs.test_examples import ROOT, python_blocks


class Buffering(Transport):
    """Like the real one, it sends nothing before it is flushed, if the process is frozen."""

    def __init__(self):
        super().__init__()
        self.waiting, self.sent = [], []

    def capture_envelope(self, envelope):
        self.waiting += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        self.sent, self.waiting = self.sent + self.waiting, []


@pytest.fixture
def sentry(monkeypatch):
    transport, init = Buffering(), sentry_sdk.init
    quiet = {"default_integrations": False, "auto_enabling_integrations": False}
    monkeypatch.setattr(
        sentry_sdk, "init", lambda dsn, **given: init(dsn, transport=transport, **quiet, **given)
    )
    yield transport
    sentry_sdk.get_global_scope().set_client(None)


def test_a_failure_has_reached_both_before_lambda_freezes(stripe_harness, sentry):
    page, spans = {}, InMemorySpanExporter()
    for block in python_blocks(ROOT / "docs/guides/debugging.md"):
        exec(block, page)
    page["provider"].add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=600_000))

    @page["app"].operation("grant", on=billing.invoice_paid())
    def grant(event, op):
        return {}["no such plan"]

    harness = stripe_harness(page["app"], secrets={"sentry-dsn": "http://key@127.0.0.1:9/1"})
    row = harness.deliver(testing.event("invoice.paid", testing.invoice()))

    [report], [span] = sentry.sent, spans.get_finished_spans()
    [exception] = report["exception"]["values"]
    assert (exception["type"], row.state) == ("KeyError", "retrying")
    assert "vars" not in exception["stacktrace"]["frames"][-1]
    assert report["tags"] == {"operation": "grant", "stripe_event": row.id}
    assert (span.name, span.status.is_ok, span.attributes["stripe.event"]) == (
        "grant",
        False,
        row.id,
    )
    page["provider"].shutdown()
