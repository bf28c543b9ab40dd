"""What to ask uv for: our own pins, and the user's requirements file as pip would read it."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import locks
from stripe_inbox_cdk.bundling.files import read_text

PINNED = Path(__file__).with_name("runtime-requirements.txt")

_PROJECT = ("pyproject.toml", "setup.py")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_PATH_OPTION = re.compile(r"(--requirement|--constraint|--find-links|-[rcf])[=\s]*(.+?)(\s+#.*)?")
_RELATIVE_PATH = re.compile(r"(?m)^(?:-e\s+)?(?:file:)?(\.[^\s\[;#]*)")
# `pip freeze` writes a checkout as `-e git+...#egg=name`, which uv takes only without the `-e`.
_CHECKOUT = re.compile(r"(?m)^(?:-e|--editable)[=\s]*(?=git\+)")
_EGG = re.compile(r"(?m)^git\+\S*[#&]egg=([\w.-]+(?:\[.*?\])?)")


def pins() -> list[str]:
    """What our own Lambdas get. The consumer gets the same, unless the user needs otherwise."""
    return re.findall(r"(?m)^\w\S+", PINNED.read_text())


def ranges() -> list[str]:
    """The versions that stripe-inbox declares it works with, of the packages that Lambda needs."""
    pinned = {pin.partition("==")[0] for pin in pins()}
    declared = map(Requirement, requires("stripe-inbox") or ())
    return [f"{e.name}{e.specifier}" for e in declared if canonicalize_name(e.name) in pinned]


@dataclass(frozen=True)
class Requirements:
    """The user's file, in a form that means the same to uv from another folder."""

    file: Path
    text: str
    folder: Path  # where its relative paths start
    variables: frozenset[str]  # the values that ${NAME} stood for, which may be credentials

    @classmethod
    def read(cls, file: Path) -> Self:
        variables: set[str] = set()
        text = _inlined(file, [], variables)
        folder = _project_of(file, text) if locks.is_lock(text) else file.parent
        text = _EGG.sub(r"\1 @ \g<0>", _CHECKOUT.sub("", text))
        return cls(file, locks.without_tools(text), folder, frozenset(variables))


def _inlined(file: Path, including: list[Path], variables: set[str]) -> str:
    """The file's text, with each `-r` replaced by that file's, and each ${NAME} by its value."""
    if not file.is_file():
        raise ConfigurationError(f"There is no requirements file at {file}. Check the path.")
    if file in including:
        raise ConfigurationError(f"{file} includes itself by -r. Remove that line.")
    text = read_text(file)
    variables.update(os.getenv(name, "") for name in _VARIABLE.findall(text))
    text = _VARIABLE.sub(lambda found: os.getenv(found[1]) or found[0], text)
    lines = []
    for line in re.sub(r"(?m)^((?:[^#\n]|(?<=\S)#)*)\\\n", r"\1", text).splitlines():
        if (option := _PATH_OPTION.fullmatch(line.strip())) and "://" not in option[2]:
            path = (file.parent / option[2].strip("\"'")).resolve()
            if option[1] in ("-r", "--requirement"):
                line = _inlined(path, [*including, file], variables)
            elif path.exists():
                line = f"{option[1]} {path.as_uri()}"
        lines.append(line if line.lstrip().startswith("#") else line.strip())
    return "\n".join(lines)


def _project_of(lock: Path, text: str) -> Path:
    """The project folder that a lock's relative paths, such as `-e .`, start from."""
    for folder in lock.parents:
        paths = (folder / path for path in _RELATIVE_PATH.findall(text))
        if all(path.is_file() or any((path / m).exists() for m in _PROJECT) for path in paths):
            return folder
    return lock.parent
