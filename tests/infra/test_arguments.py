import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from aws_cdk import Duration
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_kms as kms
from aws_cdk.aws_secretsmanager import Secret

from stripe_inbox.errors import ConfigurationError
from tests.infra.stacks import HANDLERS, add_inbox, new_stack, synthesize

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"handlers": "stripe_inbox.starter.handlers:ap"}, "no App called 'ap'"),
        ({"handlers": "no_such_module:app"}, "no module 'no_such_module'"),
        ({"handlers": object()}, "Give the app's name"),
        ({"source": "no/such/folder"}, "not a folder"),
        ({"requirements": "no-such.txt"}, "no requirements file"),
        ({"livemode": "false"}, "livemode is 'false'. Give True or False"),
        ({"timeout": 30}, "timeout is 30. Give a fixed aws_cdk.Duration"),
        ({"timeout": Duration.minutes(16)}, "960 seconds.*900"),
        ({"retention": timedelta(days=90)}, "Give a fixed aws_cdk.Duration"),
        ({"retention": Duration.days(30)}, r"30 days.*Duration.days\(31\)"),
        ({"encryption_key": "alias/payments"}, "Give a kms.Key"),
        ({"memory": "1024"}, "memory is '1024'.*128 to 10240"),
        ({"memory": 64}, "memory is 64"),
        ({"event_source": "ed_123"}, "such as .aws.partner/stripe.com/ed_123"),
        ({"event_source": ""}, "event_source is ''"),
        ({"event_source": "aws.partner/example.com/ed_123"}, "Stripe's partner source"),
        ({"event_source": "aws.partner/stripe.com/*"}, "Stripe's partner source"),
        ({"max_concurrency": 1}, "is 1.*from 2 to 1000"),
        ({"environment": {"POWERTOOLS_IDEMPOTENCY_DISABLED": "1"}}, "Remove POWERTOOLS_IDEM"),
        ({"environment": {"STRIPE_INBOX_SETTINGS": "{}"}}, "the construct sets it"),
        ({"environment": {"PORT": 5432}}, "Give a string"),
        ({"tables": {"credit": "wallets"}}, "binds 'credit'.*declares.*'credits'"),
        ({"tables": {"credits": "wallets"}}, "Give an ITable"),
    ],
)
def test_what_cannot_work_fails_at_synth(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        add_inbox(**arguments)


@pytest.mark.parametrize("argument", ["environment", "secrets"])
def test_a_secrets_value_is_refused_and_not_echoed(argument):
    with pytest.raises(ConfigurationError, match="KEY") as refusal:
        add_inbox(**{argument: {"KEY": "sk_live_abc"}})
    assert "abc" not in str(refusal.value)


@pytest.mark.parametrize("kind", [dynamodb.Table, dynamodb.TableV2])
def test_a_bound_table_must_have_the_keys_that_the_app_declares(kind):
    stack = new_stack()

    def keyed_on(name):
        key = dynamodb.Attribute(name=name, type=dynamodb.AttributeType.STRING)
        return {"credits": kind(stack, name, partition_key=key)}

    with pytest.raises(ConfigurationError, match=r"has the keys pk \(S\).*declares customer \(S\)"):
        add_inbox(stack, "Wrong", tables=keyed_on("pk"))
    right = keyed_on("customer")
    assert add_inbox(stack, tables=right).tables["credits"] is right["credits"]


def test_an_alias_is_refused_since_no_role_could_be_granted_its_key():
    stack = new_stack()
    alias = kms.Alias.from_alias_name(stack, "Alias", "alias/payments")
    with pytest.raises(ConfigurationError, match="from_lookup"):
        add_inbox(stack, encryption_key=alias)


@pytest.mark.parametrize("name", ["mailer-secret", "shared/mail"])
def test_a_secret_is_given_by_name_or_by_its_whole_arn(name):
    stack, arn = new_stack(), f"arn:aws:secretsmanager:eu-west-1:222222222222:secret:{name}"
    partial = Secret.from_secret_partial_arn(stack, "Partial", arn)
    with pytest.raises(ConfigurationError, match="partial ARN"):
        add_inbox(stack, "Wrong", secrets={"mail": partial})

    secrets = {
        "named": Secret.from_secret_name_v2(stack, "Named", name),
        "whole": Secret.from_secret_complete_arn(stack, "Whole", f"{arn}-a1B2c3"),
    }
    read_as = synthesize(stack, secrets=secrets).settings("Consumer")["secrets"]
    assert read_as == {"named": name, "whole": f"{arn}-a1B2c3"}


def test_a_vpc_needs_private_subnets():
    stack = new_stack()
    public = ec2.SubnetConfiguration(name="Public", subnet_type=ec2.SubnetType.PUBLIC)
    with pytest.raises(ConfigurationError, match="only public subnets"):
        add_inbox(stack, vpc=ec2.Vpc(stack, "Vpc", subnet_configuration=[public]))


def test_the_app_is_imported_from_the_current_folder_with_its_environment(project, monkeypatch):
    table = "import os\napp.table(os.environ['TABLE'], partition_key='id')"
    monkeypatch.chdir(project({"shop.py": HANDLERS + table}))
    inbox = add_inbox(handlers="shop:app", environment={"TABLE": "orders"})
    assert list(inbox.tables) == ["orders"]
    assert "TABLE" not in os.environ


def test_two_folders_with_one_module_name_are_not_mistaken_for_each_other(project):
    folder = project({"test/shop.py": HANDLERS, "live/shop.py": HANDLERS})
    add_inbox(handlers="shop:app", source=folder / "test")
    with pytest.raises(ConfigurationError, match="different module names"):
        add_inbox(handlers="shop:app", source=folder / "live")


def test_a_missing_node_is_explained_without_a_traceback(tmp_path):
    app = Path(__file__).parents[2] / "app.py"
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, app], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("The AWS CDK needs Node.js")
