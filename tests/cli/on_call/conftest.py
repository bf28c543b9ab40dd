"""Fixtures for the on-call commands: one inbox, and commands that share its clock."""

import json

import pytest


@pytest.fixture
def stepper(deploy, monkeypatch):
    stepper = deploy()
    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: stepper.clock)
    monkeypatch.setattr("stripe_inbox.cli._replay.SystemClock", lambda: stepper.clock)
    monkeypatch.setenv("COLUMNS", "80")
    return stepper


@pytest.fixture
def run(cli, stepper):
    """A command's JSON, once its exit status has been checked."""

    def run(*arguments, exits=0):
        result = cli(*arguments, "--json")
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout)

    return run
