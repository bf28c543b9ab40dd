"""What `dev --fake-stripe` and `simulate` refuse. tests/docs/test_tutorial.py runs them."""

import pytest
from typer.testing import CliRunner

from stripe_inbox.cli import app


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("simulate buy", "paste here the `export` line"),
        ("simulate buy --metadata user_id", "NAME=VALUE"),
        ("simulate advance", "--days 15"),
        ("simulate change-plan sub_1", "--subscription sub_1"),
        ("dev --fake-stripe --aws-endpoint http://127.0.0.1:38999", "Leave out one"),
    ],
)
def test_a_mistake_is_answered_with_its_remedy(line, remedy, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr("stripe_inbox.cli._simulate.find_target", pytest.fail)
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, remedy in result.stderr) == (1, True)
