"""Finding the user's app from its "module:attribute" name."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from pathlib import Path

from stripe_inbox._app.app import App
from stripe_inbox.errors import ConfigurationError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls
_OUR_CODE = Path(__file__).parents[1]


def load_app(reference: str, folder: Path | None = None) -> App:
    """Import the app, looking first in `folder`, and in its `src` if it has that layout."""
    module_name, _, attribute = reference.partition(":")
    names = [*module_name.split("."), attribute]
    if not all(name.isidentifier() for name in names) or module_name.endswith(".py"):
        raise ConfigurationError(
            f"{reference!r} does not name an app. Write MODULE:ATTRIBUTE, such as handlers:app "
            "for `app = App()` in handlers.py."
        )
    for root in reversed(import_roots(folder, module_name) if folder else []):
        if str(root) not in sys.path:
            sys.path.insert(0, str(root))
            invalidate_caches()
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(_why_not(module_name, folder, error)) from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        remedy = f"Use {module_name}:{apps[0]}." if apps else f"Add `{attribute} = App()` to it."
        raise ConfigurationError(f"{module_name} has no App called {attribute!r}. {remedy}")
    return app


def import_roots(folder: Path, module_name: str) -> list[Path]:
    """The folders to put on `sys.path`: `folder`, and its `src` if the project has that layout.

    A `src` that is itself a package, or that belongs to no Python project, is an ordinary folder.
    """
    src, top = folder / "src", module_name.partition(".")[0]
    marks = (src / top, src / f"{top}.py", folder / "pyproject.toml", folder / "setup.py")
    is_package = top == "src" or (src / "__init__.py").exists()
    is_root = src.is_dir() and not is_package and any(mark.exists() for mark in marks)
    return [folder, src] if is_root else [folder]


def is_absent(module_name: str, error: BaseException) -> bool:
    """Whether the module itself was not found, rather than something that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")


def _why_not(module_name: str, folder: Path | None, error: BaseException) -> str:
    if is_absent(module_name, error):
        place = f" in {folder}" if folder else ""
        return f"There is no module {module_name!r}{place}. Check the name and the folder."
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "importlib" not in frame.filename and not Path(frame.filename).is_relative_to(_OUR_CODE)
    ]
    place = f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""
    return f"Importing {module_name} failed{place}. {type(error).__name__}: {error}"
