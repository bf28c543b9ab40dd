"""Holding pip's report of what it installed against the lock that asked for it.

pip's own hash checking is all or nothing, and cannot take a folder or a git URL such as `-e .`.
"""

from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import locks, target
from stripe_inbox_cdk.bundling.requirements import Requirements

# pip-compile never lists setuptools.
_LEFT_OUT = {*locks.FOR_DEPLOYING, "constructs", "pip", "setuptools"}


def check_report(report: dict[str, Any], requirements: Requirements) -> None:
    installed: dict[str, Any] = {
        canonicalize_name(each["metadata"]["name"]): each for each in report["install"]
    }
    for name, allowed in requirements.hashes.items():
        archive = installed.get(name, {}).get("download_info", {}).get("archive_info", {})
        if {":".join(each) for each in archive.get("hashes", {}).items()}.isdisjoint(allowed):
            raise ConfigurationError(
                f"The file that pip fetched for {name} has none of the hashes in "
                f"{requirements.file}. If you trust its index, write that again with "
                f"{locks.EXPORT} (add --generate-hashes to the second)."
            )
    for name, each in installed.items() if requirements.is_complete else ():
        for needed in map(Requirement, each["metadata"].get("requires_dist", [])):
            if not _is_met(needed, installed):
                raise ConfigurationError(
                    f"In Lambda {name} needs {needed.name}{needed.specifier}, which "
                    f"{requirements.file} does not give it. Write that for every platform, with "
                    "`uv export --no-dev -o requirements.txt` or `uv pip compile --universal "
                    "pyproject.toml -o requirements.txt`, or add the package to your project."
                )


def _is_met(needed: Requirement, installed: dict[str, Any]) -> bool:
    name = canonicalize_name(needed.name)
    if needed.marker and not needed.marker.evaluate(target.MARKERS | {"extra": ""}):
        return True
    if name not in installed:
        return name in _LEFT_OUT
    return needed.specifier.contains(installed[name]["metadata"]["version"], prereleases=True)
