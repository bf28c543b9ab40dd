"""The pinned runtime requirements, and how the user's own combine with them."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.files import Files

PINNED = Path(__file__).with_name("runtime-requirements.txt")

_INCLUDE = re.compile(r"(?:--requirement|--constraint|-r|-c)[=\s]*(.+)")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_FOR_DEPLOYING = {"stripe-inbox", "aws-cdk-lib"}


@dataclass(frozen=True)
class Requirements:
    pins: list[str]
    file: Path | None = None  # the user's
    inputs: Files = field(default_factory=dict)  # that file, and the files that it refers to

    @classmethod
    def read(cls, file: Path | None = None) -> Self:
        inputs: list[Path] = []
        theirs = list(_requirements_in(file, inputs)) if file else []
        for line in theirs:
            if line.startswith(("-e", "--editable")) or _name(line) in _FOR_DEPLOYING:
                raise ConfigurationError(
                    f"{file} lists {_name(line) or 'an editable install'}, which cannot go into a "
                    "Lambda. Give requirements= a file of its own, with only what the handlers "
                    "import. stripe-inbox is bundled already."
                )
        chosen = {_name(line) for line in theirs if "==" in line}
        pins = [
            line.split()[0]
            for line in PINNED.read_text().splitlines()
            if _name(line) and not (line.endswith("# indirect") and _name(line) in chosen)
        ]
        return cls(pins, file, {str(place): path for place, path in enumerate(inputs)})


def _requirements_in(file: Path, seen: list[Path]) -> Iterator[str]:
    if not file.is_file():
        raise ConfigurationError(f"There is no requirements file at {file}. Check the path.")
    if file in seen:
        raise ConfigurationError(f"{file} is included twice by -r or -c. Remove one.")
    seen.append(file)
    raw = file.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes it
    for commented in raw.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines():
        line = re.sub(r"(^|\s)#.*", "", commented).strip()
        if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
            yield from _requirements_in((file.parent / include[1]).resolve(), seen)
        elif line.endswith(".whl") and (seen[0].parent / line).is_file():
            seen.append(seen[0].parent / line)
        elif line:
            yield line


def _name(line: str) -> str | None:
    match = _NAME.match(line)
    return re.sub(r"[_.]", "-", match[0]).lower() if match else None
