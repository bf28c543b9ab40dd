"""Third-party packages: uv installs them for Lambda's platform, and their bytecode is cached."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

from uv import find_uv_bin

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import target
from stripe_inbox_cdk.bundling.bytecode import compile_folder, find_compiler
from stripe_inbox_cdk.bundling.files import fingerprint
from stripe_inbox_cdk.bundling.indexes import Indexes
from stripe_inbox_cdk.bundling.locks import NEVER_BUNDLED
from stripe_inbox_cdk.bundling.requirements import Requirements, pins, ranges

_FROM_AN_INDEX = re.compile(r"(?m)^([\w.-]+)==(\S+)")


@dataclass(frozen=True)
class Packages:
    folder: Path
    digest: str  # of the files, which unpinned requirements and local folders leave open

    def built_from_around(self, source: Path) -> set[str]:
        """The top-level names that came from the project that `source` is part of, as by `-e .`."""
        names = set()
        for record in self.folder.glob("*.dist-info/direct_url.json"):
            origin = json.loads(record.read_bytes())
            place = url2pathname(urlsplit(origin["url"]).path)
            if "dir_info" in origin and source.is_relative_to(place):
                files = record.with_name("RECORD").read_text("utf-8").splitlines()
                names |= {re.split(r"[/.,]", file)[0] for file in files}
        return names


def install_ours() -> Packages:
    """Install exactly our pinned packages. Once they are cached, uv is not run."""
    home = _cache(*pins())
    if cached := next(home.glob("packages-*"), None):
        return Packages(cached, cached.name)
    with TemporaryDirectory(dir=home) as scratch:
        uv = _Uv(Path(scratch), pins())
        # These names are public, so any index that has the version will do.
        return uv.install(home, "--no-deps", "--no-build", "--index-strategy=unsafe-first-match")


def install_theirs(theirs: Requirements) -> Packages:
    """The user's requirements and what stripe-inbox needs, with our pins where theirs allow."""
    home = _cache(str(theirs.file), *pins())
    earlier = set(home.glob("packages-*"))
    remembered = home / f"versions-{fingerprint({}, theirs.text)[:32]}"
    with TemporaryDirectory(dir=home) as scratch:
        uv, versions = _Uv(Path(scratch), ranges(), theirs), Path(scratch, "versions.txt")
        # uv keeps the versions that its output file already has, wherever they fit.
        versions.write_text(remembered.read_text() if remembered.exists() else "\n".join(pins()))
        uv.run("compile", uv.listed, "--no-header", "--no-annotate", "--output-file", versions)
        released = dict(_FROM_AN_INDEX.findall(versions.read_text("utf-8")))
        versions.write_text("\n".join(f"{name}=={version}" for name, version in released.items()))
        wheels_only = (f"--only-binary={name}" for name in released)
        # Without --refresh, uv misses an edit to a local folder, and a wheel that was built again.
        packages = uv.install(home, "--refresh", "--constraints", versions.as_uri(), *wheels_only)
        versions.replace(remembered)
    for outdated in earlier - {packages.folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return packages


def _cache(*labels: str) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stripe-inbox")
    folder = root / fingerprint({}, *labels, *_build_labels())[:32]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot create {root}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from error
    return folder.absolute()


def _build_labels() -> tuple[str, ...]:
    return target.PYTHON, target.PLATFORM, "compiled" if find_compiler() else "source"


class _Uv:
    def __init__(self, scratch: Path, ours: list[str], theirs: Requirements | None = None) -> None:
        self.scratch, self.ours, self.theirs = scratch, ours, theirs
        self.indexes = Indexes.for_requirements("\n".join([theirs.text if theirs else "", *ours]))
        self.listed = scratch / "requirements.txt"
        self.listed.write_text(self.indexes.requirements, "utf-8")
        (scratch / "excluded.txt").write_text("\n".join(NEVER_BUNDLED))
        # setuptools would build in the library's own build/, and ship what was since deleted.
        build = str(scratch / "build").replace("%", "%%")
        (scratch / "setup.cfg").write_text(f"[build]\nbuild_base = {build}\nforce = 1\n", "utf-8")

    def install(self, home: Path, *options: str | Path) -> Packages:
        """Install into a folder of `home` that is named for its content, and compile it if new."""
        draft = self.scratch / "packages"
        draft.mkdir()
        whole_files = ("--no-editable", "--link-mode=hardlink")
        self.run("install", "-r", self.listed, "--target", draft, *whole_files, *options)
        shutil.rmtree(draft / "bin", ignore_errors=True)  # scripts for this machine's interpreter
        for path in (draft / ".lock", *draft.glob("*.dist-info/uv_*.json")):
            path.unlink(missing_ok=True)
        files = {
            path.relative_to(draft).as_posix(): path
            for path in draft.rglob("*")
            # These two mention paths on this machine.
            if path.is_file() and path.name not in ("RECORD", "direct_url.json")
        }
        folder = home / f"packages-{fingerprint(files, *_build_labels())[:32]}"
        if not folder.exists():
            compile_folder(draft)
            try:
                draft.rename(folder)  # all or nothing
            except OSError:
                if not folder.exists():  # otherwise another synth was quicker
                    raise
        return Packages(folder, folder.name)

    def run(self, command: str, *arguments: str | Path) -> None:
        theirs = self.theirs
        done = subprocess.run(
            [
                *(find_uv_bin(), "pip", command, *arguments, "--quiet", "--color=never"),
                *("--python", sys.executable, "--python-version", target.PYTHON),
                *("--python-platform", target.PLATFORM, "--system-certs"),
                # As a URL, because uv would split a path at its spaces.
                *("--excludes", (self.scratch / "excluded.txt").as_uri()),
            ],
            cwd=theirs.folder if theirs else self.scratch,
            env=self.indexes.environment
            | {"DIST_EXTRA_CONFIG": str(self.scratch / "setup.cfg"), "UV_NO_WRAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            said = self.indexes.without_credentials(done.stderr, theirs.variables if theirs else ())
            raise ConfigurationError(
                f"uv could not install {theirs.file if theirs else 'our packages'} for Lambda:\n"
                f"{textwrap.indent(said.strip(), '    ')}\n"
                f"stripe-inbox itself requires {' '.join(self.ours)}. Each package from an index "
                f"needs a wheel for Python {target.PYTHON} on Linux arm64, such as psycopg[binary] "
                "in place of psycopg2. Check those, and that the index can be reached."
            )
