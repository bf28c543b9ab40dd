import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from stripe_inbox.cli import app
from stripe_inbox.cli._init import InstallSource
from stripe_inbox.starter import handlers


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["init", *arguments], catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def installed_from(monkeypatch, record):
    found = SimpleNamespace(read_text=lambda name: record and json.dumps(record))
    monkeypatch.setattr("stripe_inbox.cli._init.distribution", lambda name: found)


def test_the_project_has_the_starter_app_and_its_tests_pass(
    init, tmp_path, monkeypatch, stripe_harness
):
    assert init("shop").exit_code == 0
    assert (tmp_path / "shop/handlers.py").read_bytes() == Path(handlers.__file__).read_bytes()

    monkeypatch.setitem(sys.modules, "handlers", handlers)
    written = runpy.run_path("shop/test_handlers.py")
    tests = [test for name, test in written.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test(stripe_harness)


def test_a_file_in_the_way_stops_everything(init, tmp_path):
    (tmp_path / "app.py").write_text("mine")
    result = init()

    assert result.exit_code == 1
    assert "already has its own app.py" in result.stderr
    assert contents(tmp_path) == {"app.py": b"mine"}


def test_a_dry_run_and_a_second_run_write_nothing_and_a_gitignore_is_kept(init, tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert "app.py" in json.loads(init("--dry-run", "--json").stdout)["written"]
    assert contents(tmp_path) == {".gitignore": b"mine"}

    init()
    first = contents(tmp_path)
    assert json.loads(init("--json").stdout)["written"] == []
    assert contents(tmp_path) == first
    assert first[".gitignore"] == b"mine"


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("url", "details", "expected"),
    [
        ("file:///a%20b/x.whl", {"archive_info": {}}, "file:///a%20b/x.whl"),
        ("file:///src", {"dir_info": {}}, "file:///src"),
        ("file:///src", GIT, "git+file://localhost/src@abc123"),
        ("ssh://git@example.com/x.git", GIT, "git+ssh://git@example.com/x.git@abc123"),
        ("ssh://git:hidden@example.com/x.git", GIT, "git+ssh://git@example.com/x.git@abc123"),
        ("https://hidden@example.com/x.git", GIT, "git+https://example.com/x.git@abc123"),
        ("https://a:hid@den@example.com:8/x.whl", {}, "https://example.com:8/x.whl"),
        ("https://example.com/x.whl?token=hidden", {}, "https://example.com/x.whl"),
        (
            "https://example.com/x.git",
            GIT | {"subdirectory": "inbox"},
            "git+https://example.com/x.git@abc123#subdirectory=inbox",
        ),
    ],
)
def test_the_requirements_name_this_very_copy(init, tmp_path, monkeypatch, url, details, expected):
    installed_from(monkeypatch, {"url": url} | details)
    result = init()

    lines = (tmp_path / "requirements.txt").read_text().splitlines()
    assert f"stripe-inbox[cdk,local,testing] @ {expected}" in lines
    assert "hidden" not in result.output
    assert ("credentials" in result.stderr) == ("hid" in url)


def test_an_editable_install_stays_editable():
    source = InstallSource.of({"url": "file:///src", "dir_info": {"editable": True}})
    assert source.requirement(["cdk"]) == "-e file:///src[cdk]"


def test_an_unknown_source_never_becomes_the_bare_name(init, tmp_path, monkeypatch):
    installed_from(monkeypatch, None)
    assert "does not record where it came from" in init().stderr
    assert contents(tmp_path) == {}
