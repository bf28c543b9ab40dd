"""Which files of a folder belong in a bundle."""

import os
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatch
from hashlib import sha256
from pathlib import Path

Files = Mapping[str, Path]  # path in the bundle -> path on this machine

_NEVER = (".*", "*.egg-info", "*.env", "*.pyc", "__pycache__", "cdk.out", "node_modules")
# A virtual environment or a CDK output folder can have any name, but holds one of these files.
_MARKS_OF_A_TOOL = ("pyvenv.cfg", "conda-meta/history", "cdk.out")


def source_files(folder: Path, *, without: Collection[Path] = ()) -> dict[str, Path]:
    paths = _walk(folder, frozenset(path.resolve() for path in without))
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _walk(folder: Path, skipped: frozenset[Path]) -> Iterator[Path]:
    skipped |= {folder.resolve()}  # a link back up the tree is not followed
    for path in sorted(folder.iterdir()):
        real = Path(os.path.realpath(path))
        if real in skipped or _is_private(path.name) or _is_private(real.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not _belongs_to_a_tool(path):
            yield from _walk(path, skipped)


def _is_private(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _NEVER)


def _belongs_to_a_tool(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in _MARKS_OF_A_TOOL)


def read_text(file: Path) -> str:
    """The text of a file that a person saved, with each line ended by a newline alone."""
    raw = file.read_bytes()
    is_wide = raw.startswith((b"\xff\xfe", b"\xfe\xff"))  # UTF-16, as PowerShell writes it
    return "\n".join(raw.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines())


def fingerprint(files: Files, *labels: str) -> str:
    """A hash of the files' names and contents, and the labels. Times and places don't count."""
    digest = sha256(repr(labels).encode())
    for name, path in sorted(files.items()):
        digest.update(name.encode() + b"\0" + sha256(path.read_bytes()).digest())
    return digest.hexdigest()
