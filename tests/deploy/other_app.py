"""A user's stack, with the handlers in the folder `code`. It runs on the last release too."""

from aws_cdk import App, CustomResource, Stack

from stripe_inbox_cdk import StripeInbox

app = App()
stack = Stack(app, app.node.get_context("stack"))
source = app.node.try_get_context("event_source")
options = {"event_source": source} if source else {"audit_endpoint": True}
inbox = StripeInbox(
    stack, "Inbox", handlers="handlers:app", source=app.node.get_context("code"), **options
)
if source:  # MiniStack refuses an alarm with metric math
    alarm = inbox.node.find_child("Alarms").node.find_child("UnstoredEvents").node.default_child
    alarm.add_property_deletion_override("Metrics")
    plain = {"Namespace": "Test", "MetricName": "Unused", "Period": 300, "Statistic": "Sum"}
    for name, value in plain.items():
        alarm.add_property_override(name, value)
if app.node.try_get_context("fail"):
    missing = stack.format_arn(service="lambda", resource="function:missing")
    failing = CustomResource(stack, "Failing", service_token=missing)
    failing.node.add_dependency(*inbox.tables.values())
app.synth()
