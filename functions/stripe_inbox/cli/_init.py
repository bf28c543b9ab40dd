"""`stripe-inbox init`: write a starter project, with handlers, a test and a CDK app."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import typer

from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import note, print_json, print_table, say
from stripe_inbox.errors import ConfigurationError, StripeInboxError

_NAME = "stripe-inbox"


@dataclass(frozen=True)
class InstallSource:
    url: str  # as pip takes it, with any commit and without credentials
    editable: bool
    is_local: bool
    had_credentials: bool

    @classmethod
    def installed(cls) -> Self:
        with suppress(PackageNotFoundError, KeyError, TypeError, ValueError):
            return cls.of(json.loads(distribution(_NAME).read_text("direct_url.json") or ""))
        # The bare name would install whatever a stranger has published under it.
        raise ConfigurationError(
            f"This copy of {_NAME} does not record where it came from, so no requirements file can "
            "name it. Install it again from the path of its wheel or folder, or from its git URL."
        )

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        parts = urlsplit(record["url"])
        host = parts.netloc.rpartition("@")[2]
        # On SSH the user name is an account, so it stays. On HTTPS it may be a token.
        if parts.scheme == "ssh" and parts.username:
            host = f"{parts.username}@{host}"
        had_credentials = host != parts.netloc or bool(parts.query)  # as in a signed link
        if vcs := record.get("vcs_info"):
            # Before version 24.1, pip refuses git+file:/// without a host.
            url = f"{vcs['vcs']}+{parts.scheme}://{host or 'localhost'}{parts.path}"
            url += f"@{vcs['commit_id']}"
        else:
            url = f"{parts.scheme}://{host}{parts.path}"
        if subdirectory := record.get("subdirectory"):
            url += f"/{subdirectory}" if "dir_info" in record else f"#subdirectory={subdirectory}"
        editable = bool(record.get("dir_info", {}).get("editable"))
        return cls(url, editable, parts.scheme == "file", had_credentials)

    def requirement(self, extras: Sequence[str]) -> str:
        wanted = f"[{','.join(extras)}]"
        return f"-e {self.url}{wanted}" if self.editable else f"{_NAME}{wanted} @ {self.url}"


_EXTRAS = ("cdk", "local", "testing")
_TEMPLATES = (
    "test_handlers.py",
    "conftest.py",
    "app.py",
    "cdk.json",
    "package.json",
    "requirements.txt",
    "requirements-handlers.txt",
    ".gitignore",
)
_OPTIONAL = {".gitignore"}  # the project works with the user's own
_NEXT = (
    "pip install -r requirements.txt",
    "pytest",
    "stripe-inbox dev --app handlers:app --fake-stripe",
    "npm install && npx cdk deploy",
)


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[FOLDER]", help="Where to write.", show_default="here")
    ] = Path(),
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Write a small project: the starter handlers, their test and a CDK app.

    It overwrites nothing. If a file of yours is in the way, it writes nothing at all.
    """
    source = InstallSource.installed()
    project = _project(source)
    kept = [name for name in project if os.path.lexists(folder / name)]
    if in_the_way := [
        name for name in kept if name not in _OPTIONAL and not _holds(folder / name, project[name])
    ]:
        raise StripeInboxError(
            f"Nothing was written, as {folder.resolve()} already has its own "
            f"{', '.join(in_the_way)}. Name a new folder, as in `stripe-inbox init payments`."
        )
    written = [name for name in project if name not in kept]
    if not dry_run:
        folder.mkdir(parents=True, exist_ok=True)
        for name in written:
            with (folder / name).open("xb") as file:
                file.write(project[name])

    if as_json:
        print_json({"written": written, "kept": kept, "dry_run": dry_run})
    else:
        verb = "would write" if dry_run else "written"
        print_table(("File", ""), ((name, "kept" if name in kept else verb) for name in project))
        if not dry_run:
            _print_next_steps(folder)
    if source.is_local:
        note(
            f"requirements.txt installs stripe-inbox from {source.url}, as this copy was. Point "
            "it at a git URL before you use the project on another machine."
        )
    if source.had_credentials:
        note("requirements.txt leaves out the URL's credentials. Give them to pip or git yourself.")


def _project(source: InstallSource) -> dict[str, bytes]:
    package = files("stripe_inbox")
    project = {"handlers.py": (package / "starter" / "handlers.py").read_bytes()}
    for name in _TEMPLATES:
        template = package / "cli" / "templates" / f"{name.removeprefix('.')}.template"
        text = Template(template.read_text("utf-8"))
        project[name] = text.substitute(requirement=source.requirement(_EXTRAS)).encode()
    return project


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _print_next_steps(folder: Path) -> None:
    say()
    say("Next:", "bold")
    if folder.resolve() != Path.cwd():
        say(f"  cd {shlex.quote(str(folder))}")
    for command in _NEXT:
        say(f"  {command}")
