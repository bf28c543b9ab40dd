"""The user's side: their app, its folder and its requirements."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from unittest.mock import patch

from stripe_inbox._app.app import App
from stripe_inbox._app.loading import import_roots, load_app
from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.requirements import Requirements

# What importing each app's module loaded. A second inbox with the same app loads nothing anew.
_LOADED_BY: dict[str, set[str]] = {}


@dataclass(frozen=True)
class Project:
    app: App
    module: str
    source: Path | None  # None for an app that ships inside stripe_inbox
    requirements: Requirements | None
    imported: frozenset[str]  # the app's module, and those that were loaded for it

    @classmethod
    def load(
        cls,
        handlers: str,
        source: str | Path | None,
        requirements: str | Path | None,
        environment: Mapping[str, str],
    ) -> Self:
        if not isinstance(handlers, str):
            raise ConfigurationError(
                f"handlers is of type {type(handlers).__name__}. Give the app's name, such as "
                '"handlers:app", since the Lambda has to import it too.'
            )
        module = handlers.partition(":")[0]
        built_in = module.startswith("stripe_inbox.")
        folder = None if built_in and source is None else Path(source or ".").resolve()
        if folder and not folder.is_dir():
            raise ConfigurationError(
                f"source is {folder}, which is not a folder. Give the folder that holds {module}."
            )
        before, imported = set(sys.modules), _LOADED_BY.setdefault(module, {module})
        with patch.dict(os.environ, environment):  # as the module will find it in Lambda
            app = load_app(handlers, folder)
            # Django imports its settings by name, and the CDK app may have loaded them already.
            imported |= sys.modules.keys() & {os.getenv("DJANGO_SETTINGS_MODULE", "")}
        imported |= sys.modules.keys() - before
        if folder and not built_in:
            _require_loaded_from(folder, module)
        needs = Requirements.read(Path(requirements).resolve()) if requirements else None
        return cls(app, module, folder, needs, frozenset(imported))


def _require_loaded_from(folder: Path, module: str) -> None:
    """Fail unless the app's module was imported from `source`.

    Otherwise the stack would be made for one app, and the consumer would run another.
    """
    actual = Path(sys.modules[module].__file__ or "")
    stems = [root.joinpath(*module.split(".")) for root in import_roots(folder, module)]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    if actual.resolve() not in (file.resolve() for file in files):
        raise ConfigurationError(
            f"{module} was imported from {actual}, but source is {folder}. Point source at the "
            "folder that holds it. Two inboxes with different code need different module names."
        )
