"""Checks of the AWS account around the inbox."""

from stripe_inbox._clients import PATIENT
from stripe_inbox.cli._doctor.finding import Checks, Finding, Findings, Level


class AwsChecks(Checks):
    def alarms(self) -> Findings:
        topic = self._target.deployment.alarm_topic_arn
        if topic is None:
            yield Finding(Level.SKIPPED, "This inbox has no alarms.")
            return
        sns = self._runtime.session.client("sns", config=PATIENT)
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
        arns = [each["SubscriptionArn"] for page in pages for each in page["Subscriptions"]]
        if confirmed := sum(arn.startswith("arn:") for arn in arns):
            yield Finding(Level.OK, f"Confirmed subscribers to the alarm topic: {confirmed}.")
        elif "PendingConfirmation" in arns:
            remedy = "Follow the link in the message from AWS."
            yield Finding(Level.FAILED, "No subscriber to the alarms has confirmed.", remedy)
        else:
            remedy = (
                f"Run `aws sns subscribe --topic-arn {topic} --protocol email "
                "--notification-endpoint ADDRESS`."
            )
            yield Finding(Level.FAILED, "Nobody is subscribed to the alarms.", remedy)
