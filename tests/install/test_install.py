"""The package as a user gets it: in a new virtual environment, outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.docs.test_tutorial import blocks
from tests.support.repository import ROOT, git, snapshot

pytestmark = pytest.mark.skipif(
    not os.environ.get("STRIPE_INBOX_TEST_INSTALL"),
    reason="it downloads packages and takes minutes: run `make test-install`",
)


class User:
    """Somebody in an empty folder, with a virtual environment activated."""

    def __init__(self, home):
        self.folder, tools = home / "my project", home / "venv" / "bin"
        self.folder.mkdir()
        subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "PYTEST"))
        }
        self.environment = inherited | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}

    def run(self, *command, exits=0, **variables):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == exits, f"{command}:\n{done.stdout}\n{done.stderr}"
        return done.stderr if exits else done.stdout

    def install(self, *arguments):
        self.run("pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", *arguments)

    def sees_the_demo_pass(self):
        demo = json.loads(self.run("stripe-inbox", "demo", "--json"))
        assert demo["ok"]
        assert demo["scenarios"]


@pytest.fixture
def repository(tmp_path):
    return snapshot(tmp_path / "repository")


def test_from_a_wheel(repository, tmp_path):
    user = User(tmp_path)
    user.run("pip", "wheel", "--no-deps", "-w", tmp_path / "dist", repository)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    user.install(f"{wheel}[local]")
    user.sees_the_demo_pass()

    user.run("stripe-inbox", "init")
    assert f"@ {wheel.as_uri()}\n" in (user.folder / "requirements.txt").read_text()
    user.install("--no-deps", "--force-reinstall", "-r", "requirements.txt")


def test_from_a_clone_as_the_tutorial_says(repository):
    install, init, tools = blocks("sh")[:3]
    # The test below installs the tools. Here it is enough that pip finds the clone again.
    script = f"{install}{init}{tools.strip()} --no-deps"
    limits = {"PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
    subprocess.run(["sh", "-ec", script], cwd=repository, env=os.environ | limits, check=True)
    written = (repository.parent / "payments" / "requirements.txt").read_text()
    assert f"@ {repository.as_uri()}\n" in written


def test_from_a_git_url_to_a_synthesized_project(repository, tmp_path):
    user = User(tmp_path)
    user.install(f"git+{repository.as_uri()}")
    missing = user.run("stripe-inbox", "demo", exits=1)
    assert "needs the `local` extra" in missing
    assert "-m pip install 'boto3[crt]' ministack==" in missing

    user.run("stripe-inbox", "init")
    commit = git(repository, "rev-parse", "HEAD")
    assert f"{repository}@{commit}\n" in (user.folder / "requirements.txt").read_text()
    user.install("-r", "requirements.txt")
    user.sees_the_demo_pass()

    command = json.loads((user.folder / "cdk.json").read_text())["app"].split()
    user.run(*command, CDK_OUTDIR="cdk.out")  # as `cdk synth` does
    output = user.folder / "cdk.out"
    assert "handlers:app" in (output / "StripeInbox.template.json").read_text()
    [handlers] = output.glob("asset.*/handlers.py")
    assert (handlers.parent / "stripe_inbox").is_dir()
    assert not (handlers.parent / "aws_cdk").exists()

    assert "3 passed" in user.run("pytest")  # after the synth, whose output holds a copy of them
