"""A VPC, Postgres inside it, and an inbox whose consumer runs the site's Django code."""

from pathlib import Path

from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_rds as rds

from stripe_inbox_cdk import StripeInbox

WEB = Path(__file__).parent / "web"

app = App()
stack = Stack(app, "Shop")
vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)  # the way out to Stripe

database = rds.DatabaseInstance(
    stack,
    "Database",
    engine=rds.DatabaseInstanceEngine.postgres(version=rds.PostgresEngineVersion.VER_17),
    instance_type=ec2.InstanceType("t4g.micro"),
    vpc=vpc,
    database_name="shop",
    allocated_storage=20,
    storage_encrypted=True,
)
assert database.secret

inbox = StripeInbox(
    stack,
    "Inbox",
    handlers="shop.handlers:app",
    source=WEB,
    requirements=WEB / "requirements.txt",
    vpc=vpc,
    secrets={"database": database.secret},
    environment={"DATABASE_SECRET": "database", "PGSSLMODE": "require"},
)
database.connections.allow_default_port_from(inbox.consumer)

site = iam.Role(stack, "Site", assumed_by=iam.ServicePrincipal("ecs-tasks.amazonaws.com"))
inbox.grant_fulfil(site)  # for the success page

CfnOutput(stack, "DatabaseSecret", value=database.secret.secret_arn)
CfnOutput(stack, "SiteRole", value=site.role_arn)
app.synth()
