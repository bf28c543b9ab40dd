"""The pinned runtime requirements, and how the user's own combine with them."""

import codecs
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.files import Files
from stripe_inbox_cdk.bundling.origins import local_path

PINNED = Path(__file__).with_name("runtime-requirements.txt")

_OPTION = re.compile(r"(--requirement|--constraint|--editable|--find-links|-[rcef])[=\s]*(.+)")
_LOCATION = re.compile(r"^\.|[/\\]|\.(zip|tar|tgz)\b")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_CONSTRAINT = "# "  # pip reads the file itself: a copy of its line is only for us
_FOR_DEPLOYING = {"stripe-inbox", "aws-cdk-lib"}


@dataclass(frozen=True)
class Requirements:
    pins: list[str]
    file: Path | None = None  # the user's
    lines: list[str] = field(default_factory=list)  # of that file and those that it includes
    inputs: Files = field(default_factory=dict)  # those files, and the wheels that they offer pip

    @classmethod
    def read(cls, file: Path | None = None) -> Self:
        inputs: list[Path] = []
        lines = list(_lines_in(file, inputs)) if file else []
        theirs = [line.removeprefix(_CONSTRAINT) for line in lines]
        for line in theirs:
            if _name(line) in _FOR_DEPLOYING:
                raise _not_for_lambda(inputs[0], _name(line))
        chosen = {_name(line) for line in theirs if "==" in line}
        pins = [
            line.split()[0]
            for line in PINNED.read_text().splitlines()
            if _name(line) and not (line.endswith("# indirect") and _name(line) in chosen)
        ]
        return cls(pins, file, lines, {str(place): path for place, path in enumerate(inputs)})

    @property
    def name_a_location(self) -> bool:
        """Whether any is given by its path or URL, rather than found in an index."""
        return any(_LOCATION.search(line) for line in self.lines if not line.startswith(("-", "#")))


def _lines_in(file: Path, seen: list[Path]) -> Iterator[str]:
    """Lines that mean the same in a file elsewhere, and that install copies rather than links."""
    if not file.is_file():
        raise ConfigurationError(f"There is no requirements file at {file}. Check the path.")
    if file in seen:
        raise ConfigurationError(f"{file} is included twice by -r or -c. Remove one.")
    seen.append(file)
    for line in _logical_lines(file):
        match = _OPTION.fullmatch(line)
        option, value = (match[1].lstrip("-")[0], match[2].strip("\"'")) if match else ("", line)
        if value.startswith("file:") and option != "e":
            value = str(local_path(value))
        if option == "e":
            yield _as_a_copy(value, seen[0])
        elif not option or "://" in value:
            yield line
        elif option == "r":
            yield from _lines_in((file.parent / value).resolve(), seen)
        elif option == "c":
            constraints = (file.parent / value).resolve()
            yield f"-c {shlex.quote(str(constraints))}"
            yield from (_CONSTRAINT + each for each in _lines_in(constraints, seen))
        else:
            folder = (file if (file.parent / value).exists() else seen[0]).parent / value
            seen.extend(sorted(folder.glob("*.whl")))
            yield f"-f {shlex.quote(str(folder))}"


def _logical_lines(file: Path) -> list[str]:
    """As pip reads them: continued after a backslash, without comments, with ${NAME} filled in."""
    raw = file.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes it
    text = "\n".join(raw.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines())
    text = re.sub(r"(?m)(^|[ \t])#.*", "", text).replace("\\\n", "")
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.getenv(found[1]) or found[0], text)
    return [line.strip() for line in text.splitlines() if line.strip()]


def _as_a_copy(editable: str, file: Path) -> str:
    """An editable install is only a link to a folder, which Lambda does not have."""
    place, _, name = editable.partition("#egg=")
    is_url = "://" in place or place.startswith("file:")
    bare = place.partition("[")[0]
    with suppress(OSError, KeyError, ValueError):
        project = file.parent / (local_path(bare) if is_url else bare) / "pyproject.toml"
        name = tomllib.loads(project.read_text("utf-8"))["project"]["name"]
    if _name(name) in _FOR_DEPLOYING:
        raise _not_for_lambda(file, _name(name))
    return editable if is_url or Path(place).is_absolute() else f"./{editable}"


def _not_for_lambda(file: Path, name: str | None) -> ConfigurationError:
    return ConfigurationError(
        f"{file} lists {name}, which cannot go into a Lambda. Give requirements= a file of its "
        "own, with only what the handlers import. stripe-inbox is bundled already."
    )


def _name(line: str) -> str | None:
    match = _NAME.match(line)
    return re.sub(r"[_.]", "-", match[0]).lower() if match else None
