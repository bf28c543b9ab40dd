"""Third-party packages, installed for Lambda's platform and cached until one of them changes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import target
from stripe_inbox_cdk.bundling.bytecode import compile_folder, find_compiler
from stripe_inbox_cdk.bundling.files import fingerprint
from stripe_inbox_cdk.bundling.origins import changeable_origins, is_unchanged
from stripe_inbox_cdk.bundling.report import check_report
from stripe_inbox_cdk.bundling.requirements import Requirements


@dataclass(frozen=True)
class Packages:
    folder: Path
    digest: str  # of what pip chose, which unpinned requirements leave open


def install(requirements: Requirements) -> Packages:
    compiled = "compiled" if find_compiler() else "source"
    labels = (target.PYTHON, *target.PLATFORMS, compiled)
    # Requirements that are all pinned have one entry, for any project. "./lib" is another library
    # in each project, so the others have the project's own, and a new one for each change.
    chosen = fingerprint(requirements.inputs, *requirements.pins, *requirements.lines, *labels)
    pinned = _cache() / f"pinned-{chosen[:32]}"
    own = fingerprint({}, chosen, str(requirements.file))[:32]
    earlier = sorted(_cache().glob(f"{own}-*"))
    entry = next(filter(_is_current, [pinned, *earlier]), None)
    if not entry:
        with tempfile.TemporaryDirectory(dir=_cache()) as scratch:
            draft = Path(scratch, "draft")
            is_pinned = _prepare(requirements, draft, compiled)
            entry = pinned if is_pinned else _cache() / f"{own}-{Path(scratch).name}"
            try:
                draft.rename(entry)  # all or nothing
            except OSError:
                if not entry.exists():  # otherwise another synth was quicker
                    raise
            for outdated in earlier:
                with suppress(FileNotFoundError):
                    outdated.rename(Path(scratch, outdated.name))
    return Packages(entry / "packages", (entry / "digest").read_text())


def _is_current(entry: Path) -> bool:
    origins = entry / "origins.json"
    return origins.exists() and all(map(is_unchanged, json.loads(origins.read_text())))


def _prepare(requirements: Requirements, draft: Path, compiled: str) -> bool:
    """Fill a cache entry. Returns whether everything in it is pinned."""
    draft.mkdir()
    started = draft.stat().st_mtime
    _pip_install(requirements, draft / "packages", scratch=draft.parent)
    origins = changeable_origins(draft / "packages", started)
    (draft / "origins.json").write_text(json.dumps(origins))
    (draft / "digest").write_text(_digest(draft / "packages", compiled))
    compile_folder(draft / "packages")
    return not origins


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stripe-inbox")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot create {folder}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from error
    return folder.absolute()


def _pip_install(requirements: Requirements, folder: Path, scratch: Path) -> None:
    theirs, listed, setup = requirements.file, scratch / "requirements.txt", scratch / "setup.cfg"
    listed.write_text("\n".join(requirements.lines), "utf-8-sig")
    # setuptools would build in the library's own build/, and ship what was since deleted.
    build = str(scratch / "build").replace("%", "%%")
    setup.write_text(f"[build]\nbuild_base = {build}\nforce = 1\n", "utf-8")
    print("stripe-inbox: installing the Lambdas' packages...", file=sys.stderr)
    command = [
        *(sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"),
        *("--no-compile", "--no-warn-conflicts", "--only-binary=:all:", f"--target={folder}"),
        *("--implementation=cp", f"--python-version={target.PYTHON}"),
        *(f"--platform={platform}" for platform in target.PLATFORMS),
        *requirements.pins,
        f"--requirement={listed}",
        f"--report={scratch / 'report.json'}",
        *(["--no-deps"] if requirements.is_complete else []),
        # pip keeps the wheel that it built from a path, and does not look at the path again.
        *(["--no-cache-dir"] if requirements.name_a_location else []),
    ]
    pip = subprocess.run(
        command,
        cwd=theirs.parent if theirs else None,
        env=os.environ | {"DIST_EXTRA_CONFIG": str(setup)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if pip.returncode:
        output = pip.stdout.replace(str(listed), str(theirs))
        last_words = textwrap.indent("\n".join(output.splitlines()[-15:]), "    ")
        raise ConfigurationError(
            f"pip could not install {theirs or 'the runtime packages'} for Lambda:\n{last_words}\n"
            f"Each package needs a wheel for Python {target.PYTHON} on Linux arm64 (such as "
            "psycopg[binary] in place of psycopg2), and must accept the versions that "
            "stripe-inbox pins. Check those, and that pip can reach its index. From uv, leave out "
            "your development tools: `uv export --no-dev -o requirements.txt`."
        )
    check_report(json.loads((scratch / "report.json").read_bytes()), requirements)
    shutil.rmtree(folder / "bin", ignore_errors=True)  # scripts for this machine's interpreter


def _digest(folder: Path, *labels: str) -> str:
    files = {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        # pip's own records mention paths on this machine.
        if path.is_file() and path.name not in ("RECORD", "direct_url.json")
    }
    return fingerprint(files, *labels)
