"""app.py as it is deployed the second time: other handlers, and the audit endpoint."""

import os
from pathlib import Path

from aws_cdk import App, Stack

from stripe_inbox_cdk import StripeInbox

app = App()
os.environ["OPERATION"] = app.node.try_get_context("operation") or "grant-credits"
StripeInbox(
    Stack(app, "StripeInbox"),
    "Inbox",
    handlers="billing_v2:inbox",
    source=Path(__file__).with_name("renamed"),
    environment={"MAILBOX": app.node.get_context("mailbox"), "OPERATION": os.environ["OPERATION"]},
    audit_endpoint=True,
)
app.synth()
