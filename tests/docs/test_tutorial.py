"""The tutorial, followed from an empty folder, with the page's own commands and output.

tests/install runs the page's `pip` commands and synthesizes the project. Nothing runs the deploy.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from stripe_inbox.cli._send import deliver
from tests.dev.dev_process import COMMAND, dev_process, eventually

PAGE = Path(__file__).parents[2] / "docs" / "start" / "tutorial.md"
BLOCKS = [token for token in MarkdownIt().parse(PAGE.read_text()) if token.type == "fence"]
PROGRAMS = {"stripe-inbox": COMMAND, "pytest": [sys.executable, "-m", "pytest"]}
# Ids, moments, ports and durations differ from run to run.
VARIES = re.compile(r"(?<=_)[0-9a-f]{13}\b|\d{4}-\d\d-\d\d [\d:]{8}|(?<=0\.1:)\d+|(?<= in )\d.*")


def blocks(language):
    return [block.content for block in BLOCKS if block.info == language]


def steps():
    """Each command that the page shows output for, with that output."""
    for before, block in pairwise(BLOCKS):
        if block.info == "text":
            yield before.content.strip(), block.content


def is_shown(shown, printed):
    """Whether the printed text has the lines that are shown. `...` stands for any text."""

    def plain(text):
        return " ".join(VARIES.sub("*", text).split())

    pattern = ".*".join(re.escape(part.strip()) for part in plain(shown).split("..."))
    return re.search(rf"(?<!\S){pattern}(?!\S)", plain(printed)) is not None


@pytest.mark.slow
def test_each_step_prints_what_the_page_shows(tmp_path):
    page, environment = steps(), dict(os.environ)

    def run(command):
        program, *arguments = shlex.split(command, comments=True)
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([*PROGRAMS[program], *arguments], **options)
        assert done.returncode == int("exits with status 1" in command), done.stdout + done.stderr
        return done.stdout

    def follow(about):
        """Takes the page's next step, and returns the ids that it printed."""
        command, shown = next(page)
        assert about in command
        printed = run(command)
        assert is_shown(shown, printed), printed
        return {kind: each for each, kind in re.findall(r"\b((in|re)_\w+)", printed)}

    follow("init")
    excerpt, test = blocks("python")
    assert excerpt in (tmp_path / "handlers.py").read_text()

    command, shown = next(page)
    arguments = command.removeprefix("stripe-inbox dev").split()
    with dev_process(tmp_path, *arguments, as_json=False, STRIPE_API_KEY="sk_live_not_used") as dev:
        assert is_shown(shown, dev.printed), dev.printed
        environment |= dev.about["env"]

        first = follow("subscribe")["in"]
        dev.settle()
        assert dev.balances() == {"cus_1": 500}
        said = ("grant-credits committed", "grant-credits already done")
        eventually(lambda: all(each in dev.log.read_text() for each in said))

        upgrade = follow("change-plan")["in"]
        dev.settle()
        assert dev.balances() == {"cus_1": 1500}

        # Saved after the upgrade, whose amount would fall by a cent during a slow reload.
        with (tmp_path / "handlers.py").open("a") as handlers:
            handlers.write("\n# saved\n")
        eventually(lambda: "reloaded" in dev.log.read_text().lower())
        refund = follow("refund")["re"]
        dev.settle()
        assert dev.balances() == {"cus_1": 500}
        listed = {(each["type"], each["object_id"]) for each in dev.events(state="processed")}
        paid = {("invoice.paid", first), ("invoice.paid", upgrade)}
        assert paid | {("refund.created", refund)} <= listed

        simulator = dev.about["webhook_url"].replace("webhook", "simulate")
        assert deliver(simulator, b"{}", "whsec_x").status == 400

        lost = follow("--lose-webhooks")["in"]
        assert follow("verify")["in"] == lost
        check = json.loads(run("stripe-inbox daily-check --json  # exits with status 1"))
        assert (check["paid"], check["done"]) == (4, 3)
        assert f"backfill --operation grant-credits {lost}" in dev.page(check["page"])
        follow("reconcile")
        dev.settle()
        assert dev.balances() == {"cus_1": 2000}
        follow("verify")
        preview = run("stripe-inbox preview --app handlers:app --against inbox --json")
        assert json.loads(preview)["ok"]

    (tmp_path / re.match(r"# Save as (\S+)", test)[1]).write_text(test)
    follow("pytest")
    assert list(page) == []


@pytest.mark.parametrize(
    ("printed", "matches"),
    [
        ("in_0123456789abc   paid\nmore\nRecovered 3\n", True),
        ("in_0123456789abc paid\nRecovered 30\n", False),
        ("in_0123456789abc open\nRecovered 3\n", False),
        ("Recovered 3\nin_0123456789abc paid\n", False),
    ],
)
def test_output_may_differ_only_in_ids_spacing_and_what_is_left_out(printed, matches):
    assert is_shown("in_240d84be00042 paid\n...\nRecovered  3\n", printed) == matches
