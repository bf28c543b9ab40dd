"""A real `stripe-inbox dev`, seen from outside as a user's script would see it."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import requests

from stripe_inbox._clients.dynamodb import from_wire
from stripe_inbox._dev.emulator import emulator_session
from stripe_inbox.cli._send import deliver

COMMAND = [sys.executable, "-m", "stripe_inbox"]


def eventually(check, seconds=120):
    """Another process keeps its own time, so this polls. The limit only ends a failing test.

    The longer it has waited, the less often it asks, since a check can cost as much as a test.
    """
    started = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - started
        assert waited < seconds, "it never happened"
        time.sleep(min(0.1 + waited / 5, 2))
    return result


def read_banner(text):
    """What `dev --json` would say, from the text that it prints for a person."""
    url, user, password = re.search(r"Audit +(\S+) +\(user (\w+), password (\w+)", text).groups()
    return {
        "webhook_url": re.search(r"Webhook +(\S+)", text)[1],
        "audit_url": url,
        "audit_user": user,
        "audit_password": password,
        "tables": dict(re.findall(r"Table (\S+) +(\S+)", text)),
        "env": dict(re.findall(r"(\w+)=(\S+)", re.search(r"export .*", text)[0])),
    }


class Dev:
    def __init__(self, process, log, as_json=True):
        self.process, self.log, self.printed = process, log, ""
        while not (self.printed if as_json else "Ready." in self.printed):
            line = process.stdout.readline()
            assert line, log.read_text()
            self.printed += line.decode()
        self.about = json.loads(self.printed) if as_json else read_banner(self.printed)
        self.endpoint = self.about["env"]["AWS_ENDPOINT_URL"]
        self.session = emulator_session(self.endpoint)
        self.dynamodb = self.session.client("dynamodb")

    def post(self, event):
        body = json.dumps(event).encode()
        return deliver(self.about["webhook_url"], body, self.about["signing_secret"])

    def audit(self, path="", **query):
        return self._get(self.about["audit_url"] + path, params=query)

    def page(self, url):
        return self._get(url, headers={"accept": "text/html"}).text

    def _get(self, url, **options):
        with requests.Session() as http:
            http.trust_env = False
            credentials = (self.about["audit_user"], self.about["audit_password"])
            return http.get(url, auth=credentials, **options)

    def events(self, **query):
        found, cursor = [], ""
        while cursor is not None:
            page = self.audit(**query, limit=200, cursor=cursor).json()
            found, cursor = found + page["events"], page["next"]
        return found

    def settle(self, seconds=120):
        def is_idle():
            request = {
                "TableName": "stripe-inbox-dev-inbox",
                "IndexName": "by-lane",
                "KeyConditionExpression": "lane = :lane",
                "Limit": 1,
            }
            shards = ({":lane": {"S": f"open#{shard}"}} for shard in range(8))
            return not any(
                self.dynamodb.query(**request, ExpressionAttributeValues=shard)["Items"]
                for shard in shards
            )

        eventually(is_idle, seconds)

    def scan(self, table):
        pages = self.dynamodb.get_paginator("scan").paginate(TableName=table)
        return [from_wire(item) for page in pages for item in page["Items"]]

    def balances(self):
        items = self.scan(self.about["tables"]["credits"])
        return {item["customer"]: item["balance"] for item in items}


@contextmanager
def dev_process(folder, *arguments, as_json=True, **environment):
    log = folder / "dev.log"
    with (
        log.open("ab") as errors,
        subprocess.Popen(
            [*COMMAND, "dev", "--port", "0", *(["--json"] if as_json else []), *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        try:
            yield Dev(process, log, as_json)
        finally:
            process.kill()
