"""Fixtures for the on-call commands: one inbox, and commands that share its clock."""

import json

import pytest


@pytest.fixture
def rig(deploy, monkeypatch):
    rig = deploy()
    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: rig.clock)
    monkeypatch.setattr("stripe_inbox.cli._replay.SystemClock", lambda: rig.clock)
    monkeypatch.setenv("COLUMNS", "80")
    return rig


@pytest.fixture
def run(cli, rig):
    """A command's JSON, once its exit status has been checked."""

    def run(*arguments, exits=0):
        result = cli(*arguments, "--json")
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout)

    return run
