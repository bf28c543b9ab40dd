"""Third-party packages, installed for Lambda's platform once and then kept in a cache."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import target
from stripe_inbox_cdk.bundling.bytecode import compile_folder, find_compiler
from stripe_inbox_cdk.bundling.files import fingerprint
from stripe_inbox_cdk.bundling.requirements import Requirements


@dataclass(frozen=True)
class Packages:
    folder: Path
    digest: str  # of what pip chose, which unpinned requirements leave open


def install(requirements: Requirements) -> Packages:
    compiled = "compiled" if find_compiler() else "source"
    labels = (target.PYTHON, *target.PLATFORMS, compiled)
    entry = _cache() / fingerprint(requirements.inputs, *requirements.pins, *labels)[:32]
    if not entry.exists():
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            draft = Path(scratch, "draft")
            _pip_install(requirements, draft / "packages")
            (draft / "digest").write_text(_digest(draft / "packages", compiled))
            compile_folder(draft / "packages")
            try:
                draft.rename(entry)  # all or nothing
            except OSError:
                if not entry.exists():  # otherwise another synth was quicker
                    raise
    return Packages(entry / "packages", (entry / "digest").read_text())


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stripe-inbox")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot create {folder}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from error
    return folder.absolute()


def _pip_install(requirements: Requirements, folder: Path) -> None:
    theirs = requirements.file
    print("stripe-inbox: installing the Lambdas' packages (once)...", file=sys.stderr)
    command = [
        *(sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"),
        *("--no-compile", "--no-warn-conflicts", "--only-binary=:all:", f"--target={folder}"),
        *("--implementation=cp", f"--python-version={target.PYTHON}"),
        *(f"--platform={platform}" for platform in target.PLATFORMS),
        *requirements.pins,
        *([f"--requirement={theirs}"] if theirs else []),
    ]
    pip = subprocess.run(
        command,
        cwd=theirs.parent if theirs else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if pip.returncode:
        last_words = textwrap.indent("\n".join(pip.stdout.splitlines()[-15:]), "    ")
        raise ConfigurationError(
            f"pip could not install {theirs or 'the runtime packages'} for Lambda:\n{last_words}\n"
            f"Each package needs a wheel for Python {target.PYTHON} on Linux arm64 (such as "
            "psycopg[binary] in place of psycopg2), and must accept the versions that "
            "stripe-inbox pins. Check those, and that pip can reach its index."
        )
    shutil.rmtree(folder / "bin", ignore_errors=True)  # scripts for this machine's interpreter


def _digest(folder: Path, *labels: str) -> str:
    files = {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        # pip's own records mention paths on this machine.
        if path.is_file() and path.name not in ("RECORD", "direct_url.json")
    }
    return fingerprint(files, *labels)
