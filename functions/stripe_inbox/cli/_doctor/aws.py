"""Checks of the AWS account around the inbox."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from botocore.exceptions import ClientError

from stripe_inbox._clients import PATIENT, error_code
from stripe_inbox._core.monitoring import RUNBOOK
from stripe_inbox.cli._doctor.checks import CheckResult, CheckResults, Checks, Level

_CLOUDWATCH = "cloudwatch.amazonaws.com"
_KEY_ACTIONS = ("kms:Decrypt", "kms:GenerateDataKey*")


class AwsChecks(Checks):
    def alarms(self) -> CheckResults:
        topic = self._target.deployment.alarm_topic_arn
        if topic is None:
            yield CheckResult(Level.SKIPPED, "This inbox has no alarms.")
            return
        sns = self._runtime.session.client("sns", config=PATIENT)
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
        arns = [each["SubscriptionArn"] for page in pages for each in page["Subscriptions"]]
        if confirmed := sum(arn.startswith("arn:") for arn in arns):
            yield CheckResult(Level.OK, f"Confirmed subscribers to the alarm topic: {confirmed}.")
        elif "PendingConfirmation" in arns:
            remedy = "Follow the link in the message from AWS."
            yield CheckResult(Level.FAILED, "No subscriber to the alarms has confirmed.", remedy)
        else:
            remedy = (
                f"Run `aws sns subscribe --topic-arn {topic} --protocol email "
                "--notification-endpoint ADDRESS`."
            )
            yield CheckResult(Level.FAILED, "Nobody is subscribed to the alarms.", remedy)

    def alarm_states(self) -> CheckResults:
        """Report each alarm that is on, missing or muted.

        An alarm notifies only when its state changes, so one may have gone off unheard.
        """
        names = self._target.deployment.alarms
        if not names:  # as under `dev`
            return
        cloudwatch = self._runtime.session.client("cloudwatch", config=PATIENT)
        pages = cloudwatch.get_paginator("describe_alarms").paginate(AlarmNames=[*names.values()])
        found = {each["AlarmName"]: each for page in pages for each in page["MetricAlarms"]}
        quiet = defaultdict(list)
        for label, name in names.items():
            if (alarm := found.get(name)) is None:
                remedy = "It was deleted outside CloudFormation. Repair the stack's drift."
                yield CheckResult(Level.FAILED, f"The alarm {label} is missing.", remedy)
                continue
            if alarm["StateValue"] == "ALARM":
                message = f"{label} has been on since {_utc(alarm['StateUpdatedTimestamp'])}."
                yield CheckResult(Level.FAILED, message, f"See {RUNBOOK}#{label}")
            else:
                quiet[alarm["StateValue"]].append(label)
            if not alarm["ActionsEnabled"]:
                remedy = f"Run `aws cloudwatch enable-alarm-actions --alarm-names {name}`."
                yield CheckResult(Level.FAILED, f"{label} is set to tell nobody.", remedy)
        if clear := quiet["OK"]:
            yield CheckResult(Level.OK, f"Clear: {', '.join(clear)}.")
        if waiting := quiet["INSUFFICIENT_DATA"]:
            yield CheckResult(Level.SKIPPED, f"Waiting for data: {', '.join(waiting)}.")

    def topic(self) -> CheckResults:
        """Check that CloudWatch may publish to the alarm topic, and use the topic's key.

        CloudWatch drops a message that either one refuses, and tells nobody.
        """
        if (arn := self._target.deployment.alarm_topic_arn) is None:
            return
        sns = self._runtime.session.client("sns", config=PATIENT)
        topic = sns.get_topic_attributes(TopicArn=arn)["Attributes"]
        if "Policy" in topic and not _lets_cloudwatch(topic["Policy"], "sns:Publish"):
            remedy = f"Allow {_CLOUDWATCH} sns:Publish in the policy of {arn}."
            yield CheckResult(
                Level.FAILED, "CloudWatch may not publish to the alarm topic.", remedy
            )
        elif key := topic.get("KmsMasterKeyId"):
            yield self._key(key)
        else:
            yield CheckResult(Level.OK, "CloudWatch may publish to the alarm topic.")

    def _key(self, key: str) -> CheckResult:
        allow = f"Allow {_CLOUDWATCH} {' and '.join(_KEY_ACTIONS)} in its key policy."
        unusable = f"CloudWatch cannot use the alarm topic's key, {key}"
        managed = CheckResult(
            Level.FAILED, f"{unusable}: AWS manages it.", f"Give the topic a key of yours. {allow}"
        )
        if "alias/aws/" in key:
            return managed
        kms = self._runtime.session.client("kms", config=PATIENT)
        try:
            about = kms.describe_key(KeyId=key)["KeyMetadata"]
            policy = kms.get_key_policy(KeyId=about["Arn"], PolicyName="default")["Policy"]
        except ClientError as error:
            if error_code(error) == "NotFoundException":
                remedy = "Give the topic another key."
                return CheckResult(Level.FAILED, f"{unusable}: it does not exist.", remedy)
            if not error_code(error).startswith("AccessDenied"):
                raise
            message = f"You may not read the alarm topic's key, {key}, so it was not checked."
            return CheckResult(Level.WARNING, message, allow)
        if about["KeyManager"] == "AWS":
            return managed
        if about["KeyState"] != "Enabled":
            return CheckResult(
                Level.FAILED, f"{unusable}: it is {about['KeyState']}.", "Enable it."
            )
        if not _lets_cloudwatch(policy, *_KEY_ACTIONS):
            return CheckResult(Level.FAILED, f"{unusable}.", allow)
        return CheckResult(Level.OK, "CloudWatch may publish to the alarm topic, and use its key.")


def _lets_cloudwatch(policy: str, *actions: str) -> bool:
    """Whether some statement allows each action. Conditions and denials are not weighed."""
    allowed = [
        pattern.lower()
        for statement in _listed(json.loads(policy).get("Statement", []))
        if statement.get("Effect") == "Allow" and _names_cloudwatch(statement.get("Principal", {}))
        for pattern in _listed(statement.get("Action", []))
    ]
    wanted = (action.lower().rstrip("*") for action in actions)
    return all(any(fnmatchcase(action, pattern) for pattern in allowed) for action in wanted)


def _names_cloudwatch(principal: Any) -> bool:
    named = principal.values() if isinstance(principal, dict) else [principal]
    return any(each in ("*", _CLOUDWATCH) for value in named for each in _listed(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%F %R}Z"
