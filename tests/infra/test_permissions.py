"""Each role in full, so that a wider grant fails as surely as a missing one."""

import pytest
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns

from stripe_inbox.starter.handlers import app
from tests.infra.stacks import Template, add_inbox, new_stack, synthesize, text

pytestmark = pytest.mark.slow

LOGS = {"logs:CreateLogStream", "logs:PutLogEvents"}
RECEIVE = {"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"}
READ_SECRET = {"secretsmanager:GetSecretValue"}
PARAMETERS = "arn:<AWS::Partition>:ssm:<AWS::Region>:<AWS::AccountId>:parameter"
PARAMETERS += "/stripe-inbox/StripeInbox"


def table(*actions):
    return {f"dynamodb:{action}" for action in actions}


APP_TABLE = table("GetItem", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem")


def test_ingest(starter):
    assert starter.grants("Ingest") == {
        "<FunctionsIngestLogs>": LOGS,
        "<TablesInbox>": table("PutItem", "UpdateItem"),
        "<SecretsSigning>": READ_SECRET,
    }


def test_relay(starter):
    assert starter.grants("Relay") == {
        "<FunctionsRelayLogs>": LOGS,
        "<TablesInbox>": table("DescribeStream", "GetRecords", "GetShardIterator"),
        "*": table("ListStreams"),
        "<QueuesRetries>": {"sqs:SendMessage", *RECEIVE},
        "<QueuesWork>": {"sqs:SendMessage"},
    }


def test_consumer(starter):
    app_tables = starter.settings("Consumer")["tables"]
    assert set(app_tables) == set(app.tables)
    assert starter.grants("Consumer") == {
        "<FunctionsConsumerLogs>": LOGS,
        "<QueuesWork>": RECEIVE,
        "<TablesInbox>": table("PutItem", "UpdateItem", "GetItem", "BatchGetItem", "DescribeTable"),
        "<TablesInbox>/index/by-time": table("Query"),
        "<TablesInbox>/index/by-object": table("Query"),
        "<TablesInbox>/index/by-type": table("Query"),
        "<TablesKeys>": APP_TABLE | table("BatchGetItem", "Scan"),
        "<TablesControl>": table("GetItem", "PutItem", "UpdateItem"),
        "<SecretsApiKey>": READ_SECRET,
        **dict.fromkeys(app_tables.values(), APP_TABLE),
    }


def test_sweeper(starter):
    assert starter.grants("Sweeper") == {
        "<FunctionsSweeperLogs>": LOGS,
        "<TablesInbox>": table("BatchGetItem", "UpdateItem"),
        "<TablesInbox>/index/by-lane": table("Query"),
        "<TablesInbox>/index/by-time": table("Query"),
        "<TablesControl>": table("GetItem", "PutItem"),
        "<QueuesWork>": {"sqs:SendMessage"},
    }


def test_fulfil(starter):
    assert starter.grants("Fulfil") == {
        "<FunctionsFulfilLogs>": LOGS,
        "<TablesInbox>": table("DescribeTable", "BatchGetItem", "PutItem", "UpdateItem"),
        "<TablesInbox>/index/by-object": table("Query"),
        "<TablesKeys>": table("BatchGetItem"),
        "<TablesControl>": table("GetItem", "BatchGetItem"),
        "<QueuesWork>": {"sqs:SendMessage"},
        "<SecretsApiKey>": READ_SECRET,
        f"{PARAMETERS}/Inbox/app": {"ssm:GetParameter"},
    }


def test_a_web_app_can_find_and_invoke_one_lambda_and_touch_no_table_or_secret():
    stack = new_stack()
    inbox = add_inbox(stack, encryption_key=kms.Key(stack, "Key"))
    inbox.grant_fulfil(iam.Role(stack, "Web", assumed_by=iam.AccountRootPrincipal()))

    template = Template(stack)
    statements = template["WebDefaultPolicy"]["PolicyDocument"]["Statement"]
    assert {(each["Action"], text(each["Resource"])) for each in statements} == {
        ("lambda:InvokeFunction", "<FunctionsFulfil>"),
        ("ssm:GetParametersByPath", PARAMETERS),
    }
    assert set(template["Web"]) == {"AssumeRolePolicyDocument"}
    assert str(template.json).count("'Ref': 'Web") == 1  # no resource's own policy names it
    deployment = template.parameters()["/stripe-inbox/StripeInbox/Inbox/deployment"]
    assert deployment["fulfil_function"] == "<FunctionsFulfil>"


def test_audit(audited):
    indexes = ("lane", "time", "type", "customer", "object", "owner")
    assert audited.grants("Audit") == {
        "<FunctionsAuditLogs>": LOGS,
        "<TablesInbox>": table("GetItem", "BatchGetItem"),
        "<TablesControl>": table("GetItem", "BatchGetItem"),
        "<SecretsAudit>": READ_SECRET,
        **{f"<TablesInbox>/index/by-{name}": table("Query") for name in indexes},
    }


def test_no_role_has_another_policy(audited):
    roles = audited.all("IAM::Role")
    assert [set(role) for role in roles] == [{"AssumeRolePolicyDocument"}] * 8
    assert len(audited.all("IAM::Policy")) == 8


def test_the_users_tables_secrets_and_variables_reach_only_the_consumer():
    stack = new_stack()
    template = synthesize(
        stack,
        tables={"credits": dynamodb.Table.from_table_name(stack, "Theirs", "wallets")},
        secrets={"db": secretsmanager.Secret.from_secret_name_v2(stack, "Db", "db-secret")},
        environment={"PLAN": "pro"},
    )
    settings, grants = template.settings("Consumer"), template.grants("Consumer")
    assert (settings["tables"]["credits"], settings["secrets"]) == ("wallets", {"db": "db-secret"})
    arn = "arn:<AWS::Partition>:{}:<AWS::Region>:<AWS::AccountId>:{}".format
    assert grants[arn("dynamodb", "table/wallets")] == APP_TABLE
    assert grants[arn("secretsmanager", "secret:db-secret-??????")] == READ_SECRET
    assert len(template.all("DynamoDB::Table")) == 3 + len(app.tables) - 1
    assert template.variables("Consumer")["PLAN"] == "pro"
    assert list(template.variables("Ingest")) == ["STRIPE_INBOX_SETTINGS"]


def test_the_users_key_encrypts_all_that_is_stored_and_each_role_can_use_it():
    stack = new_stack()
    template = synthesize(stack, encryption_key=kms.Key(stack, "Key"))
    keys = [
        *(each["SSESpecification"]["KMSMasterKeyId"] for each in template.all("DynamoDB::Table")),
        *(each["KmsMasterKeyId"] for each in template.all("SQS::Queue")),
        *(each["KmsKeyId"] for each in template.all("SecretsManager::Secret")),
    ]
    assert set(map(text, keys)) == {"<Key>"}
    for reader in ("Ingest", "Consumer"):
        assert template.grants(reader)["<Key>"] == {"kms:Decrypt"}
    for sender in ("Relay", "Sweeper", "Fulfil"):
        assert template.grants(sender)["<Key>"] == {"kms:Decrypt", "kms:GenerateDataKey"}


def test_only_the_consumer_joins_the_vpc_and_it_is_connectable_and_grantable():
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=1)
    consumer = add_inbox(
        stack, vpc=vpc, environment={"PGHOST": "db", "PGSSLMODE": "require"}
    ).consumer
    database = ec2.SecurityGroup(stack, "Database", vpc=vpc)
    database.connections.allow_from(consumer, ec2.Port.tcp(5432))
    sns.Topic(stack, "News").grant_publish(consumer)

    template = Template(stack)
    inside = [each["Handler"] for each in template.all("Lambda::Function") if "VpcConfig" in each]
    assert inside == ["stripe_inbox.lambdas.consumer.handler"]
    assert "ec2:CreateNetworkInterface" in template.grants("Consumer")["*"]
    assert template.grants("Consumer")["<News>"] == {"sns:Publish"}
    assert [each["ToPort"] for each in template.all("EC2::SecurityGroupIngress")] == [5432]
    assert template.settings("Consumer")["database_host"] == {"PGHOST": "db"}
    [daily] = template["FunctionsConsumerSchedule"]["Targets"]
    assert (daily["Arn"]["Fn::GetAtt"][0], daily["Input"]) == (
        stack.get_logical_id(consumer.node.default_child),
        '{"Records":[]}',
    )
