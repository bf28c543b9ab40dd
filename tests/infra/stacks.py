"""Stacks synthesized without bundling, and plain views of their templates."""

import json
import re

from aws_cdk import App, Stack, assertions

from stripe_inbox_cdk import StripeInbox

STARTER = "stripe_inbox.starter.handlers:app"
HANDLERS = "from stripe_inbox import App\napp = App()\n"


def new_stack():
    return Stack(App(context={"aws:cdk:bundling-stacks": []}), "StripeInbox")


def add_inbox(stack=None, id="Inbox", **arguments):
    return StripeInbox(stack or new_stack(), id, **{"handlers": STARTER, **arguments})


def synthesize(stack=None, **arguments):
    return Template(Stack.of(add_inbox(stack, **arguments)))


def short(logical_id):
    """InboxTablesKeys524EFD68 -> TablesKeys"""
    return re.sub(r"^Inbox|[0-9A-F]{8}$", "", logical_id)


def text(value):
    """A template value as a string, with <Name> for each reference."""
    match value:
        case {"Fn::Join": [glue, parts]}:
            return glue.join(map(text, parts))
        case {"Ref": name} | {"Fn::GetAtt": [name, _]}:
            return f"<{short(name)}>"
    return value


def listed(value):
    return value if isinstance(value, list) else [value]


class Template:
    def __init__(self, stack):
        self.json = assertions.Template.from_stack(stack).to_json()

    def resources(self, kind):
        return {
            name: each
            for name, each in self.json["Resources"].items()
            if each["Type"] == f"AWS::{kind}"
        }

    def all(self, kind):
        return [each["Properties"] for each in self.resources(kind).values()]

    def __getitem__(self, name):
        [found] = [each for id, each in self.json["Resources"].items() if short(id) == name]
        return found["Properties"]

    def grants(self, function):
        """What the function's role may do, as resource -> actions."""
        policy = self[f"Functions{function}RoleDefaultPolicy"]
        assert text(policy["Roles"][0]) == text(self[f"Functions{function}"]["Role"])
        grants = {}
        for statement in policy["PolicyDocument"]["Statement"]:
            for resource in listed(statement["Resource"]):
                grants.setdefault(text(resource), set()).update(listed(statement["Action"]))
        return grants

    def variables(self, function):
        return self[f"Functions{function}"]["Environment"]["Variables"]

    def settings(self, function):
        return json.loads(text(self.variables(function)["STRIPE_INBOX_SETTINGS"]))

    def parameters(self):
        return {
            each["Name"]: json.loads(text(each["Value"])) for each in self.all("SSM::Parameter")
        }

    def alarms(self):
        """By runbook section."""
        found = self.all("CloudWatch::Alarm")
        return {
            each["AlarmDescription"].partition("docs/operating/runbook.md#")[2]: each
            for each in found
        }
