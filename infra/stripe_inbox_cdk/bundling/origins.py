"""Libraries that can change while the requirements stay the same: folders, files and branches.

pip records where each came from (PEP 610), however it was named, and whoever named it.
"""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from stripe_inbox_cdk.bundling.files import Files, fingerprint, source_files

Origin = dict[str, Any]  # a direct_url.json, and the "state" that was installed, if it is known

_VERSION_OR_COMMIT = re.compile(r"\d\.\d|[0-9a-f]{40}")


def changeable_origins(packages: Path, installed_from: float) -> list[Origin]:
    """`installed_from` is the file time at which pip was started."""
    records = sorted(packages.glob("*.dist-info/direct_url.json"))
    origins = [json.loads(record.read_bytes()) for record in records]
    return [
        origin | {"state": _installed_state(origin, installed_from)}
        for origin in origins
        if not _is_pinned(origin)
    ]


def built_from_around(source: Path, packages: Path) -> set[str]:
    """The top-level names that came from the project that `source` is part of, as by `-e .`."""
    names = set()
    for record in packages.glob("*.dist-info/direct_url.json"):
        origin = json.loads(record.read_bytes())
        if "dir_info" in origin and source.is_relative_to(local_path(origin["url"])):
            files = record.with_name("RECORD").read_text("utf-8").splitlines()
            names |= {re.split(r"[/.,]", file)[0] for file in files}
    return names


def is_unchanged(origin: Origin) -> bool:
    """False too where there is no telling, so that pip fetches it again."""
    if "vcs_info" in origin:
        state = _latest_commit(origin)
    else:
        state = fingerprint(files) if (files := _local_files(origin)) else None
    return state is not None and state == origin["state"]


def local_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _is_pinned(origin: Origin) -> bool:
    if vcs := origin.get("vcs_info"):
        revision = vcs.get("requested_revision", "").lower()
        return len(revision) >= 7 and bool(vcs["commit_id"].startswith(revision))
    url = urlsplit(origin["url"])
    is_versioned = bool(_VERSION_OR_COMMIT.search(url.path)) and "/heads/" not in url.path
    return url.scheme != "file" and is_versioned


def _installed_state(origin: Origin, installed_from: float) -> str | None:
    if "vcs_info" in origin:
        return str(origin["vcs_info"]["commit_id"])
    files = _local_files(origin)
    state = fingerprint(files)
    saved_meanwhile = any(path.stat().st_mtime > installed_from for path in files.values())
    return None if saved_meanwhile else state


def _local_files(origin: Origin) -> Files:
    path = local_path(origin["url"])
    if not origin["url"].startswith("file:") or not path.exists():
        return {}
    if path.is_file():
        return {path.name: path}
    return source_files(path)


def _latest_commit(origin: Origin) -> str | None:
    if origin["vcs_info"]["vcs"] != "git":
        return None
    name = origin["vcs_info"].get("requested_revision", "HEAD")
    refs = [f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", name]
    try:
        listing = subprocess.run(
            ["git", "ls-remote", "--", origin["url"], *refs],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            capture_output=True,
            text=True,
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    commits = {ref: commit for commit, ref in map(str.split, listing.splitlines())}
    return next((commits[ref] for ref in refs if ref in commits), None)
