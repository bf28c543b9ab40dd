"""The alarms, the runbook and `status` agree."""

import re
from pathlib import Path

import pytest

from stripe_inbox._core.clock import AWS_TIMING
from stripe_inbox._core.monitoring import SWEEPS_UNTIL_SILENT, Alarm
from stripe_inbox.cli import _status as problems

pytestmark = pytest.mark.slow

RUNBOOK = Path(__file__).parents[2] / "docs" / "operating" / "runbook.md"


def test_every_alarm_links_to_a_section_with_commands_and_an_end(starter):
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", RUNBOOK.read_text(), re.M | re.S))
    del sections["wrong-amount"]  # no alarm can know of one
    assert sections.keys() == {*starter.alarms(), Alarm.UNSTORED_EVENTS}
    assert [slug for slug, text in sections.items() if "```sh" not in text] == []
    assert [slug for slug, text in sections.items() if "**Clears**" not in text] == []


def test_status_names_real_alarms_and_uses_their_limits(starter):
    found, sweep = starter.alarms(), AWS_TIMING.sweep_every.total_seconds()
    source = Path(problems.__file__).read_text()
    named = {Alarm[name] for name in re.findall(r"Problem\(\s*Alarm\.(\w+)", source)}
    assert len(named) == 12
    assert named <= {*found, Alarm.UNSTORED_EVENTS}
    assert found["old-open-rows"]["Threshold"] == problems.SWEEPS_UNTIL_OLD * sweep
    assert found["pause-left-on"]["Threshold"] == problems.SWEEPS_UNTIL_LEFT_ON * sweep
    silent = found["silent-sweeper"]
    assert silent["Period"] * silent["EvaluationPeriods"] == SWEEPS_UNTIL_SILENT * sweep


def test_the_log_groups_have_the_ids_by_which_they_are_looked_up(starter):
    ids = " ".join(starter.resources("Logs::LogGroup"))
    for function in ("Ingest", "Relay", "Consumer", "Sweeper", "Reconciler"):
        assert f"InboxFunctions{function}Logs" in ids
