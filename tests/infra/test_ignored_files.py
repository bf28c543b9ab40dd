"""What git ignores stays out of the bundle. These choose the files, and synthesize nothing."""

import os
import subprocess
import sys

import pytest

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk import arguments
from stripe_inbox_cdk.bundling.assets import _Bundle
from stripe_inbox_cdk.bundling.packages import Packages
from stripe_inbox_cdk.bundling.project import Project
from stripe_inbox_cdk.bundling.selection import Selection

APP = "from stripe_inbox import App\napp = App()\n"
FILES = ["a.py", "a.pem", "db.sqlite3", "keys/a.pem", "keys/b.py", "x/keys/c.py", "x/keys/d.pem"]


@pytest.fixture(autouse=True)
def _own_process_state(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("stripe_inbox_cdk.bundling.project._LOADED_BY", {})
    yield
    for name in [name for name in sys.modules if name.startswith("ignoring")]:
        del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def git(folder, *words):
    return subprocess.check_output(["git", *words], cwd=folder, text=True).splitlines()


@pytest.mark.parametrize(
    "ignores",
    [
        {"app/.gitignore": "# nothing\n\n"},
        {"app/.gitignore": "*.pem\ndb.sqlite3"},
        {"app/.gitignore": b"\xef\xbb\xbf*.pem\r\ndb.sqlite3  \r\n"},
        {".gitignore": "*.pem\n/a.py\napp/db.*"},
        {".gitignore": "*.pem", "app/keys/.gitignore": "!a.pem"},
        {".gitignore": "*.pem", "app/.gitignore": "!keys/\n!x"},
        {".gitignore": "keys/", "app/.gitignore": "!/keys/"},
        {".gitignore": "app/"},
        {"app/.gitignore": "keys/\n!keys/b.py\na.py/"},
        {"app/.gitignore": "keys/*\n!keys/b.py"},
        {"app/.gitignore": "x/**\n!x/keys\n!*.py"},
        {"app/.gitignore": "*.pem\n!x/*"},
        {"app/.gitignore": "*\n!*/\n!*.py"},
        {"app/.gitignore": "**/keys/*.p[ae]m", "app/x/.gitignore": "*.py"},
    ],
    ids=str,
)
def test_the_files_are_those_that_git_would_commit(tmp_path, monkeypatch, ignores):
    source = write(tmp_path / "app", dict.fromkeys(FILES, ""))
    write(tmp_path, ignores)
    with monkeypatch.context() as without_git:
        without_git.setenv("PATH", "")
        before_git = Selection.of(source)
    git(tmp_path, "init", "-q")
    expected = set(git(source, "ls-files", "--others", "--exclude-standard")) & set(FILES)
    for selection in (before_git, Selection.of(source)):
        assert set(selection.bundled) == expected
        assert set(selection.ignored) == set(FILES) - expected


def test_a_repository_has_its_own_excludes_and_keeps_what_is_committed(tmp_path):
    write(tmp_path, {".gitignore": "*.py"})  # outside the repository
    source = write(tmp_path / "app", dict.fromkeys(FILES, "") | {".gitignore": "*.pem"})
    git(source, "init", "-q")
    write(source, {".git/info/exclude": "db.sqlite3\nx/"})
    git(source, "add", "-f", "keys/a.pem")
    selection = Selection.of(source)
    assert sorted(selection.bundled) == ["a.py", "keys/a.pem", "keys/b.py"]
    assert selection.ignored_names() == ["a.pem", "db.sqlite3", "x/"]


def test_a_link_does_not_bring_in_an_ignored_file(tmp_path):
    write(tmp_path, {".gitignore": "*.pem".encode("utf-16"), "a.pem": "", "a.py": ""})
    (tmp_path / "key").symlink_to("a.pem")
    (tmp_path / "b.py").symlink_to("a.py")
    assert sorted(Selection.of(tmp_path).bundled) == ["a.py", "b.py"]


def test_include_brings_in_what_it_names_and_no_more(tmp_path):
    write(tmp_path, dict.fromkeys([*FILES, ".env"], "") | {".gitignore": "*.pem\nx/"})
    assert Selection.of(tmp_path, ["/a.pem", "x/**/*.py"]).ignored_names() == [
        "keys/a.pem",
        "x/keys/d.pem",
    ]
    for pattern in ("typo.pem", ".env"):
        with pytest.raises(ConfigurationError, match="matches no file"):
            Selection.of(tmp_path, [pattern])
    with pytest.raises(ConfigurationError, match="Give a list"):
        arguments.check_include("*.pem")


def check(folder, code, include=(), top=""):
    settings = "try:\n    from .local import *\nexcept ImportError:\n    pass\n"
    files = {"__init__": "", "app": APP + code, "settings": settings, "local": ""}
    write(folder, {f"{top}ignoring/{name}.py": text for name, text in files.items()})
    write(folder, {".gitignore": "local.py"})
    Project.load("ignoring.app:app", folder, None, {})  # as a stack that is not being deployed
    project = Project.load("ignoring.app:app", folder, None, {})
    Selection.of(folder, include).require_none_imported(project)


@pytest.mark.parametrize("top", ["", "src/"])
@pytest.mark.parametrize(
    "code",
    [
        "from . import local",
        "import ignoring.settings",
        "__import__('ignoring.settings')",
        "def handle():\n    from .local import KEY",
    ],
)
def test_importing_an_ignored_file_fails_until_it_is_included(tmp_path, code, top):
    with pytest.raises(ConfigurationError, match=rf"include=\['/{top}ignoring/local.py'\]"):
        check(tmp_path, code, top=top)
    check(tmp_path, code, [f"/{top}ignoring/local.py"], top)


@pytest.mark.parametrize("code", ["", "if False:\n    from . import local"])
def test_an_ignored_file_that_the_app_does_not_import_is_only_left_out(tmp_path, code):
    write(tmp_path, {"ignoring_account.py": "", ".git/x": ""})
    sys.path.insert(0, str(tmp_path))
    __import__("ignoring_account")  # as the CDK app does
    write(tmp_path / "ignoring", {".gitignore": "local.py"})
    check(tmp_path, code)
    write(tmp_path, {".gitignore": "ignoring_account.py"})
    selection = Selection.of(tmp_path)
    selection.require_none_imported(Project.load("ignoring.app:app", tmp_path, None, {}))
    assert selection.ignored_names() == ["ignoring/local.py", "ignoring_account.py"]


def test_the_copy_that_uv_built_of_the_users_own_package_is_left_out_too(tmp_path):
    source = write(tmp_path / "app", {".gitignore": "local.py", "src/shop/local.py": ""})
    built = ["shop/local.py", "shop/__pycache__/local.cpython-313.pyc", "shop/a.py", "x/local.py"]
    packages = write(tmp_path / "packages", dict.fromkeys(built, ""))
    without = Selection.of(source).copies_in(packages, {"shop"})
    output = tmp_path / "output"
    output.mkdir()
    _Bundle(Packages(packages, ""), {}, without=without).try_bundle(str(output))
    kept = [path.relative_to(output).as_posix() for path in output.rglob("*.py*")]
    assert sorted(kept) == ["shop/a.py", "x/local.py"]
