"""Checking for an optional dependency, and saying how to install it."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec

from stripe_inbox.errors import ConfigurationError


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is not None:
        return
    # Name the extra's own packages, since that works however stripe-inbox itself was installed.
    listed = (line.partition(";") for line in requires("stripe-inbox") or [])
    packages = [
        name.strip() for name, _, marker in listed if extra in marker.replace('"', "'").split("'")
    ]
    command = pip_install(*packages)
    raise ConfigurationError(f"This needs the `{extra}` extra. Install it with: {command}")


def pip_install(*packages: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
