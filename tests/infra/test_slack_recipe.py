import pytest
from aws_cdk import Stack

from tests.docs.test_examples import ROOT, python_blocks
from tests.infra.stacks import Template, add_inbox

pytestmark = pytest.mark.slow


def test_every_alarm_reaches_the_channel():
    recipe, inbox = {}, add_inbox()
    exec(python_blocks(ROOT / "docs/guides/recipes.md")[-1], recipe)
    recipe["alarms_in_slack"](inbox, "T1", "C1")

    template = Template(Stack.of(inbox))
    [channel] = template.all("Chatbot::SlackChannelConfiguration")
    assert (channel["SlackWorkspaceId"], channel["SlackChannelId"]) == ("T1", "C1")
    assert "CloudWatchReadOnlyAccess" in str(channel["GuardrailPolicies"])
    actions = [alarm["AlarmActions"] for alarm in template.all("CloudWatch::Alarm")]
    assert actions
    assert actions == [channel["SnsTopicArns"]] * len(actions)
