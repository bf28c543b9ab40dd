"""Bytecode that Lambda will use.

Lambda's code folder is read-only, so whatever is not compiled beforehand is compiled on every cold
start. Ordinary .pyc files do not help: they are tied to file times, which zipping resets.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from stripe_inbox_cdk.bundling import target

_ABOUT = (
    "import sys; print(sys.implementation.cache_tag, sys.version_info.releaselevel, sys.executable)"
)


@cache
def find_compiler() -> str | None:
    """An interpreter of Lambda's version, since each version has its own bytecode."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [
        sys.executable,
        shutil.which(f"python{target.PYTHON}"),
        *map(str, sorted(pyenv.glob(f"versions/{target.PYTHON}.*/bin/python"))),
    ]
    for candidate in candidates:
        if candidate and (python := _if_lambdas_version(candidate)):
            return python
    return None


def _if_lambdas_version(python: str) -> str | None:
    """The interpreter's real path if it is Lambda's version, and otherwise None.

    A version manager's shim will not do, since it may lead elsewhere in another folder.
    """
    answer = subprocess.run([python, "-I", "-c", _ABOUT], capture_output=True, text=True).stdout
    wanted = f"cpython-{target.PYTHON.replace('.', '')} final "
    return answer.removeprefix(wanted).strip() if answer.startswith(wanted) else None


def compile_folder(folder: Path) -> None:
    if python := find_compiler():
        options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-d", target.CODE_FOLDER]
        # Errors are let pass: some packages ship .py templates that are never imported.
        subprocess.run([python, "-I", "-m", "compileall", *options, folder], check=False)
