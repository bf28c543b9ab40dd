"""The pinned runtime requirements, and how the user's own combine with them."""

import codecs
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import locks, target
from stripe_inbox_cdk.bundling.files import Files
from stripe_inbox_cdk.bundling.origins import local_path

PINNED = Path(__file__).with_name("runtime-requirements.txt")

_OPTION = re.compile(r"(--requirement|--constraint|--editable|--find-links|-[rcef])[=\s]*(.+)")
_LOCATION = re.compile(r"^\.|[/\\]|\.(zip|tar|tgz)\b")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_HASH = re.compile(r"\s+--hash[=\s]\s*(\S+)")
_NAMED_URL = re.compile(r"[\w.-]+(\[.*\])?\s*@")
_CONSTRAINT = "# "  # pip reads the file itself: a copy of its line is only for us


@dataclass(frozen=True)
class Requirements:
    pins: list[str]
    file: Path | None = None  # the user's
    lines: list[str] = field(default_factory=list)  # of that file and those that it includes
    inputs: Files = field(default_factory=dict)  # those files, and the wheels that they offer pip
    hashes: Mapping[str, list[str]] = field(default_factory=dict)  # by name, as "sha256:..."
    is_complete: bool = False  # so pip must add nothing, least of all a stripe-inbox from an index

    @classmethod
    def read(cls, file: Path | None = None) -> Self:
        inputs: list[Path] = []
        listed = list(_lines_in(file, inputs)) if file else []
        unwanted = _not_for_lambda(listed, file)
        kept = [line for line in listed if line.name not in unwanted]
        hashes = {line.name: line.hashes for line in kept if line.name and line.hashes}
        is_complete = bool(hashes or unwanted) and all(line.is_locked for line in kept if line.name)
        files = {str(place): path for place, path in enumerate(inputs)}
        return cls(_pins(kept), file, [line.text for line in kept], files, hashes, is_complete)

    @property
    def name_a_location(self) -> bool:
        """Whether any is given by its path or URL, rather than found in an index."""
        return any(_LOCATION.search(line) for line in self.lines if not line.startswith(("-", "#")))


@dataclass(frozen=True)
class _Line:
    text: str
    is_locked: bool
    name: str | None = None  # of the package that it installs, or its place if that is unknown
    hashes: list[str] = field(default_factory=list)
    needed_by: set[str] = field(default_factory=set)
    dependencies: list[str] = field(default_factory=list)  # of a folder


def _not_for_lambda(lines: list[_Line], file: Path | None) -> set[str]:
    """What to leave out of a lock. Anywhere else, there is no telling what comes with it."""
    is_annotated = any(line.needed_by for line in lines)
    for line in lines:
        named = locks.FOR_DEPLOYING.intersection([line.name, *map(_name, line.dependencies)])
        if named and not (line.is_locked and (is_annotated or line.name != "aws-cdk-lib")):
            what = line.name if line.name in named else f"{line.name}, and so {min(named)}"
            raise ConfigurationError(
                f"{file} lists {what}, which cannot go into a Lambda. Give requirements= a file "
                f"with only what the handlers import, or the one that {locks.EXPORT} writes, with "
                "its comments. stripe-inbox is bundled already."
            )
    return locks.not_for_lambda({e.name: e.needed_by for e in lines if e.name and e.is_locked})


def _pins(theirs: list[_Line]) -> list[str]:
    exact = [line for line in theirs if "==" in line.text]
    chosen = {_name(line.text.removeprefix(_CONSTRAINT)) for line in exact}
    locked = {line.name for line in exact if line.is_locked}
    pins = []
    for line in filter(_name, PINNED.read_text().splitlines()):
        name, _, version = (pin := line.split()[0]).partition("==")
        if line.endswith("# indirect"):
            pins += [] if _name(name) in chosen else [pin]
        elif _name(name) in locked:  # it has what they test with, from the range that we declare
            pins.append(f"{name}>={version},=={version.partition('.')[0]}.*")
        else:
            pins.append(pin)
    return pins


def _lines_in(file: Path, seen: list[Path]) -> Iterator[_Line]:
    """Lines that mean the same in a file elsewhere, and that install copies rather than links."""
    if not file.is_file():
        raise ConfigurationError(f"There is no requirements file at {file}. Check the path.")
    if file in seen:
        raise ConfigurationError(f"{file} is included twice by -r or -c. Remove one.")
    seen.append(file)
    raw = file.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes it
    text = "\n".join(raw.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines())
    is_locked = locks.is_lock(text)
    for line, needed_by in _logical_lines(text):
        match = _OPTION.fullmatch(line)
        option, value = (match[1].lstrip("-")[0], match[2]) if match else ("", line)
        if option == "e" or not line.startswith("-"):
            bases = [file.parent, *file.parents] if is_locked else [seen[0].parent]
            if found := _requirement(value, bases, is_editable=option == "e"):
                yield replace(found, is_locked=is_locked, needed_by=needed_by)
            continue
        value = value.strip("\"'")
        if value.startswith("file:"):
            value = str(local_path(value))
        if not option or "://" in value:
            yield _Line(line, is_locked)
        elif option == "r":
            yield from _lines_in((file.parent / value).resolve(), seen)
        elif option == "c":
            constraints = (file.parent / value).resolve()
            yield _Line(f"-c {shlex.quote(str(constraints))}", is_locked)
            yield from (_Line(_CONSTRAINT + e.text, False) for e in _lines_in(constraints, seen))
        else:
            folder = (file if (file.parent / value).exists() else seen[0]).parent / value
            seen.extend(sorted(folder.glob("*.whl")))
            yield _Line(f"-f {shlex.quote(str(folder))}", is_locked)


def _logical_lines(text: str) -> list[tuple[str, set[str]]]:
    """As pip reads them: continued after a backslash, without comments, with ${NAME} filled in.

    Each comes with the packages that its `# via` comment names.
    """
    lines: list[tuple[str, set[str]]] = []
    text = re.sub(r"(?m)^((?:[^#\n]|(?<=\S)#)*)\\\n", r"\1", text)
    for written in text.splitlines():
        line = re.sub(r"(^|[ \t])#.*", "", written).strip()
        line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.getenv(found[1]) or found[0], line)
        if line:
            lines.append((line, set()))
        elif lines:
            lines[-1][1].update(locks.dependents(written))
    return lines


def _requirement(text: str, bases: list[Path], *, is_editable: bool) -> _Line | None:
    """None if its marker leaves Lambda out. pip would judge that by this machine."""
    hashes, text = _HASH.findall(text), _HASH.sub("", text)
    before, *marker = re.split(r"\s;|;\s" if "://" in text else ";", text, maxsplit=1)
    with suppress(InvalidMarker):  # pip will say so
        if marker and not Marker(marker[0].strip()).evaluate(target.MARKERS):
            return None
        text = before.strip()
    if _NAMED_URL.match(text) or not (is_editable or _LOCATION.search(text)):
        return _Line(text, False, _name(text), hashes)

    # An editable install is only a link to a folder, which Lambda does not have.
    text = text.strip("\"'")
    place, _, egg = text.partition("#egg=")
    bare, bracket, extras = place.partition("[")
    project: dict[str, Any] = {}
    if (bare.startswith("file:") or "://" not in bare) and "subdirectory=" not in text:
        path = _located(local_path(bare) if bare.startswith("file:") else Path(bare), bases)
        text = f"{path}{bracket}{extras}"
        with suppress(OSError, KeyError, ValueError):
            project = tomllib.loads((path / "pyproject.toml").read_text("utf-8"))["project"]
    archive = re.fullmatch(r"(.+?)-\d.*\.(whl|tar\.gz|zip)", Path(bare).name)
    name = _name(project.get("name") or egg or (archive[1] if archive else "")) or text
    return _Line(text, False, name, hashes, dependencies=project.get("dependencies", []))


def _located(path: Path, bases: list[Path]) -> Path:
    """A lock's paths start at its project, wherever in that it was written."""
    places = [(base / path).resolve() for base in bases]
    marks = ("pyproject.toml", "setup.py")
    found = (each for each in places if each.is_file() or any((each / m).exists() for m in marks))
    return next(found, places[0])


def _name(line: str) -> str | None:
    match = _NAME.match(line)
    return canonicalize_name(match[0]) if match else None
