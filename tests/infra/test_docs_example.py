"""The function in docs/reference/deploying.md, called as its reader would call it."""

import shutil
import sys
from pathlib import Path

import pytest
from aws_cdk import App, Stack, aws_dynamodb, aws_ec2, aws_rds
from aws_cdk.assertions import Template

from stripe_inbox.starter import handlers
from tests.docs.test_examples import python_blocks

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "deploying.md"


def test_the_example_lets_the_consumer_reach_the_database(tmp_path, monkeypatch):
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing" / "requirements.txt").touch()
    shutil.copy(handlers.__file__, tmp_path / "billing")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "handlers", raising=False)
    stack = Stack(App(context={"aws:cdk:bundling-stacks": []}), "Shop")
    vpc = aws_ec2.Vpc(stack, "Vpc")
    engine = aws_rds.DatabaseInstanceEngine.POSTGRES
    database = aws_rds.DatabaseInstance(stack, "Database", engine=engine, vpc=vpc)
    key = aws_dynamodb.Attribute(name="customer", type=aws_dynamodb.AttributeType.STRING)
    credits = aws_dynamodb.Table(stack, "Credits", partition_key=key)
    page = {}
    exec(python_blocks(PAGE)[0], page)

    inbox = page["add_billing"](stack, vpc, database, credits)
    sys.modules.pop("handlers", None)

    assert inbox.tables["credits"].node.path == credits.node.path
    Template.from_stack(stack).resource_count_is("AWS::EC2::SecurityGroupIngress", 1)
