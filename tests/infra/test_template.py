import json
from pathlib import Path

import pytest
from aws_cdk import Duration, NestedStack

from stripe_inbox._core import tables
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import Deployment, Settings
from stripe_inbox._dev.resources import table_definition
from stripe_inbox.starter.handlers import app
from tests.infra.stacks import Template, add_inbox, new_stack, short, synthesize, text


def test_stateful_resources_keep_their_logical_ids(audited):
    """A new logical id is a new, empty table, an unset secret or a URL that Stripe lacks."""
    permanent = {
        "InboxTablesInboxBBDF3A9D",
        "InboxTablesKeys524EFD68",
        "InboxTablesControl16056AF1",
        "InboxTablesAppcredits049EFC65",
        "InboxSecretsSigningD2757196",
        "InboxSecretsApiKey3FDA7781",
        "InboxSecretsAuditC3EB2FBE",
        "InboxQueuesWork0E40726A",
        "InboxQueuesDeadLetters6A35821D",
        "InboxApiHttp889206E3",
        "InboxApiStage9058D5F4",
        "InboxAlarmsTopic5A6A9B8C",
    }
    assert permanent - set(audited.json["Resources"]) == set()


def test_an_upgrade_from_the_first_release_replaces_no_resource(starter):
    released = json.loads(Path(__file__).with_name("released_ids.json").read_text())
    today = {name: each["Type"] for name, each in starter.json["Resources"].items()}
    assert released.items() - today.items() == set()


def test_secrets_are_generated_as_they_always_were(audited):
    """Any change to these settings overwrites the users' secrets on their next deploy."""
    secrets = audited.all("SecretsManager::Secret")
    assert [each["GenerateSecretString"] for each in secrets] == [
        {"ExcludePunctuation": True, "PasswordLength": 32}
    ] * 3
    assert "resolve:secretsmanager" not in json.dumps(audited.json)


def test_every_table_is_retained_protected_encrypted_and_backed_up(starter):
    found = starter.resources("DynamoDB::Table").values()
    assert len(found) == 3 + len(app.tables)
    for table in found:
        assert table["DeletionPolicy"] == table["UpdateReplacePolicy"] == "Retain"
        properties = table["Properties"]
        assert properties["DeletionProtectionEnabled"]
        assert properties["SSESpecification"]["SSEEnabled"]
        assert properties["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]


@pytest.mark.parametrize("spec", [tables.INBOX, tables.KEYS, tables.CONTROL], ids=lambda t: t.name)
def test_tables_are_the_ones_that_the_pipeline_is_tested_on(starter, spec):
    deployed, local = starter[f"Tables{spec.name.title()}"], table_definition(spec)
    for part in ("BillingMode", "KeySchema", "AttributeDefinitions", "GlobalSecondaryIndexes"):
        assert deployed.get(part) == local.get(part)


def test_inbox_rows_expire_and_operation_keys_do_not(starter):
    assert starter["TablesInbox"]["TimeToLiveSpecification"] == {
        "AttributeName": "expires_at",
        "Enabled": True,
    }
    assert "TimeToLiveSpecification" not in starter["TablesKeys"]


def test_the_relay_gets_every_insert_and_cannot_block_its_shard(starter):
    mapping = starter["FunctionsRelayStream"]
    assert starter["TablesInbox"]["StreamSpecification"] == {"StreamViewType": "NEW_IMAGE"}
    assert [each["Pattern"] for each in mapping["FilterCriteria"]["Filters"]] == [
        '{"eventName":["INSERT"]}',
        '{"dynamodb":{"NewImage":{"state":{"S":["retrying"]}}}}',
    ]
    assert mapping["StartingPosition"] == "TRIM_HORIZON"
    assert mapping["MaximumRetryAttempts"] == 3
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]


def test_the_consumer_takes_one_message_at_a_time_from_a_fifo_queue():
    template = synthesize(timeout=Duration.seconds(50), max_concurrency=7)
    mapping, queue = template["FunctionsConsumerQueue"], template["QueuesWork"]
    assert mapping["BatchSize"] == 1
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert mapping["ScalingConfig"] == {"MaximumConcurrency": 7}
    assert (template["FunctionsConsumer"]["Timeout"], queue["VisibilityTimeout"]) == (50, 80)
    assert queue["FifoQueue"]
    assert queue["DeduplicationScope"] == "messageGroup"
    assert queue["FifoThroughputLimit"] == "perMessageGroupId"
    assert text(queue["RedrivePolicy"]["deadLetterTargetArn"]) == "<QueuesDeadLetters>"


def test_a_postgres_store_lowers_the_default_concurrency(starter, project):
    handlers = (
        "from stripe_inbox import App, Postgres\n"
        "app = App(store=Postgres(dsn='host=localhost'))\n"
        "app.operation('grant', on='invoice.paid', key=lambda e: e.id)(lambda event, op: None)\n"
    )
    on_postgres = synthesize(handlers="shop:app", source=project({"shop.py": handlers}))
    assert on_postgres["FunctionsConsumerQueue"]["ScalingConfig"] == {"MaximumConcurrency": 20}
    assert starter["FunctionsConsumerQueue"]["ScalingConfig"] == {"MaximumConcurrency": 200}


def test_sweeps_come_each_minute_and_do_not_overlap(starter):
    rule = starter["FunctionsSweeperSchedule"]
    assert rule["ScheduleExpression"] == "rate(1 minute)"
    assert {text(each["Arn"]) for each in rule["Targets"]} == {"<FunctionsSweeper>"}
    assert [each["Input"] for each in rule["Targets"]] == [f'{{"part":[{n},4]}}' for n in range(4)]
    assert starter["FunctionsSweeper"]["Timeout"] < 60


def test_lambdas_are_arm64_python_with_logs_that_expire(audited):
    functions = audited.all("Lambda::Function")
    names = ("ingest", "preflight", "relay", "consumer", "sweeper", "reconciler", "fulfil", "audit")
    assert {each["Handler"] for each in functions} == {
        f"stripe_inbox.lambdas.{name}.handler" for name in names
    }
    assert {(each["Runtime"], *each["Architectures"]) for each in functions} == {
        ("python3.13", "arm64")
    }
    assert all("LogGroup" in each["LoggingConfig"] for each in functions)
    assert {each["RetentionInDays"] for each in audited.all("Logs::LogGroup")} == {90}


def test_only_lambdas_on_the_hot_path_without_user_code_drop_lambdas_own_lines(audited):
    levels = {
        each["Handler"].split(".")[-2]: (logging["SystemLogLevel"], logging["ApplicationLogLevel"])
        for each in audited.all("Lambda::Function")
        if (logging := each["LoggingConfig"]).get("LogFormat") == "JSON"
    }
    # A higher application level would drop the lines that carry the metrics.
    assert levels == {"ingest": ("WARN", "INFO"), "relay": ("WARN", "INFO")}


def test_the_audit_routes_exist_only_when_asked_for(starter, audited):
    def routes(template):
        return {each["RouteKey"] for each in template.all("ApiGatewayV2::Route")}

    assert routes(starter) == {"POST /webhook"}
    pages = {"GET /events", "GET /events/{id}", "GET /", "GET /{path+}"}
    assert routes(audited) == {"POST /webhook", *pages}
    assert audited["ApiStage"]["RouteSettings"].keys() == {"POST /webhook"}  # the others may go
    assert "audit_secret_id" not in starter.settings("Ingest")
    assert audited.settings("Audit")["audit_secret_id"] == "<SecretsAudit>"


def test_the_api_is_throttled_and_logs_nothing_personal(starter):
    stage = starter["ApiStage"]
    assert stage["RouteSettings"]["POST /webhook"]["ThrottlingRateLimit"] == 2000
    assert stage["DefaultRouteSettings"]["ThrottlingRateLimit"] == 10
    logged = stage["AccessLogSettings"]["Format"]
    assert "$context.status" in logged
    assert "identity" not in logged
    assert "path" not in logged


def test_commands_find_the_settings_that_the_lambdas_have():
    template = synthesize(livemode=True, start_paused=True, retention=Duration.days(45))
    parameters = template.parameters()
    deployment = Deployment.from_dict(parameters["/stripe-inbox/StripeInbox/Inbox/deployment"])
    settings = deployment.settings
    assert settings == Settings.from_dict(template.settings("Consumer"))
    assert (settings.livemode, settings.start_paused, settings.retention_days) == (True, True, 45)
    assert (settings.keys_table, settings.local) == ("<TablesKeys>", False)
    assert settings.tables["credits"] == "<TablesAppcredits>"
    assert deployment.webhook_url == "<ApiHttp>/webhook"
    assert Manifest.from_dict(parameters["/stripe-inbox/StripeInbox/Inbox/app"]) == app.manifest()


def test_the_outputs_say_what_to_do_next(starter):
    steps = text(starter.json["Outputs"]["InboxNextSteps"]["Value"])
    assert "<ApiHttp>/webhook" in steps
    assert "stripe-inbox secret --stack StripeInbox" in steps


def test_a_test_and_a_live_inbox_share_a_stack_and_nothing_else():
    stack = new_stack()
    add_inbox(stack, "Test")
    add_inbox(stack, "Live", livemode=True)
    parameters = Template(stack).parameters()
    test, live = (
        parameters[f"/stripe-inbox/StripeInbox/{name}/deployment"]["settings"]
        for name in ("Test", "Live")
    )
    shared = {name for name in test if test[name] == live[name]}
    assert shared == {"handlers", "secrets", "retention_days", "start_paused", "local"}


def test_an_inbox_in_a_nested_stack_is_found_under_the_stack_that_is_deployed():
    template = synthesize(NestedStack(new_stack(), "Billing"))
    assert "/stripe-inbox/StripeInbox/Billing-Inbox/deployment" in template.parameters()


def test_the_operations_are_checked_before_the_consumer_or_the_recorded_app_changes():
    template = synthesize()
    resources = template.json["Resources"]
    [check] = [
        n for n, each in resources.items() if each["Type"] == "Custom::StripeInboxOperations"
    ]
    waiting = {short(n) for n, each in resources.items() if check in each.get("DependsOn", [])}
    assert {"FunctionsConsumer", "AppParameter"} <= waiting
