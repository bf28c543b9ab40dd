"""The inbox, for a database that you already have."""

from pathlib import Path

from aws_cdk import App, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_secretsmanager as secretsmanager

from stripe_inbox_cdk import StripeInbox

HERE = Path(__file__).parent

app = App()
stack = Stack(app, "Shop")
inbox = StripeInbox(
    stack,
    "Inbox",
    handlers="shop.billing:app",
    source=HERE,
    requirements=HERE / "requirements-handlers.txt",
    secrets={"database": secretsmanager.Secret.from_secret_name_v2(stack, "Url", "shop/database")},
)
inbox.grant_fulfil(iam.Role.from_role_name(stack, "Web", "shop-web"))
app.synth()
