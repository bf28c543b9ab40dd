import json

import pytest

from stripe_inbox import App
from stripe_inbox._core.settings import parameter_path
from tests.support.shop import balances, event


def test_status_and_doctor_name_a_held_operation_until_its_keys_are_imported(
    stepper, run, cli, stack, tmp_path
):
    stepper.deliver(event())
    app = App()
    app.table("credits", partition_key="customer")
    app.sender("receipt")(print)
    app.operation("credit", on="invoice.paid", key=lambda e: e.object["id"])(stepper.shop.grant)
    stepper.deploy(app)
    stepper.runtime.session.client("ssm").put_parameter(
        Name=parameter_path(stack, "Inbox", "app"),
        Value=json.dumps(app.manifest().to_dict()),
        Type="String",
        Overwrite=True,
    )

    [problem] = run("status", exits=1)["problems"]
    assert 'formerly="grant"' in problem["message"]
    findings = {each["check"]: each for each in run("doctor", exits=1)["findings"]}
    assert findings["operations"]["message"] == problem["message"]

    (tmp_path / "keys.csv").write_text("in_1\n")
    run("keys", "import", tmp_path / "keys.csv", "--operation", "credit", "--no-header", "--yes")
    stepper.deliver(event("evt_twin"), event("evt_2", id="in_2"))
    assert (stepper.outcomes("evt_twin"), balances(stepper)) == (
        {"credit": "duplicate"},
        {"cus_1": 1000},
    )
    assert run("status")["ok"]


@pytest.mark.parametrize(
    ("attribute", "value"), [("state", {"S": "new"}), ("kind", {"N": "1"}), ("v", {"N": "9"})]
)
def test_an_unreadable_row_is_named_and_the_rest_are_done(stepper, run, cli, attribute, value):
    run("pause", "--yes")
    stepper.deliver(event("evt_bad"), event("evt_2", id="in_2"))
    stepper.dynamodb.update_item(
        TableName=stepper.settings.inbox_table,
        Key={"id": {"S": "evt_bad"}},
        UpdateExpression="SET #a = :v",
        ExpressionAttributeNames={"#a": attribute},
        ExpressionAttributeValues={":v": value},
    )

    status = run("status", exits=1)
    assert (status["open"]["events"], "evt_bad" in status["problems"][0]["message"]) == (2, True)
    assert [each["id"] for each in run("events", "list")["events"]] == ["evt_2"]
    assert cli("explain", "evt_bad").exit_code == 1

    resumed = cli("resume", "--yes", "--json")
    assert (json.loads(resumed.stdout)["queued"], "evt_bad" in resumed.stderr) == (1, True)
    stepper.drain()
    assert (stepper.row("evt_2").state, balances(stepper)) == ("processed", {"cus_1": 500})
