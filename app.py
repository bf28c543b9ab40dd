"""What `cdk deploy` deploys. docs/reference/deploying.md lists the construct's arguments."""

from stripe_inbox import StripeInboxError
from stripe_inbox_cdk import StripeInbox  # before aws_cdk, so that a missing Node is explained

# isort: split
from aws_cdk import App, Stack

app = App()
stack = Stack(app, "StripeInbox")
try:
    StripeInbox(stack, "Inbox", handlers="stripe_inbox.starter.handlers:app")
except StripeInboxError as error:
    raise SystemExit(error) from None
app.synth()
