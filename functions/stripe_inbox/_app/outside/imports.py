"""Acting on a library once the app imports it, so that no app pays for one that it does not use."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Tells the log filter to pass over these frames when it asks whose call a library is logging.
RUNS_INSIDE_LIBRARIES = True

Actions = Mapping[str, Callable[[Any], None]]


def when_imported(actions: Actions) -> None:
    """Give each named module to its action: now if it is imported, or else as soon as it is."""
    sys.meta_path.insert(0, _Finder(actions))
    for name, action in actions.items():
        if module := sys.modules.get(name):
            action(module)


class _Finder:
    """Lets the other finders find a module, and adds the action to the end of its loading."""

    def __init__(self, actions: Actions) -> None:
        self.actions = actions

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_act(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name:  # one loader may serve many modules
                self.actions[name](module)

        spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec
