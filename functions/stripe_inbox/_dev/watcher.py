"""Noticing that the app's code has changed."""

import time
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path

from stripe_inbox._core.extras import require_extra
from stripe_inbox.errors import ConfigurationError

_TICK_MILLIS = 50
_NOT_THE_APPS = {"cdk.out", "node_modules", "site-packages"}


class Watcher:
    """Watches the Python files in a folder, and chosen ones elsewhere. With no folder, nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder.resolve() if folder else None
        self._elsewhere: set[Path] = set()
        self._watches: list[Iterator[set[Path]]] = []
        if self.folder:
            require_extra("local", "watchfiles")
            self._watch([self.folder], self._is_code, recursive=True)

    def add(self, files: Collection[Path]) -> None:
        if folder := self.folder:
            new = {each for each in files if not each.is_relative_to(folder)} - self._elsewhere
            self._elsewhere |= new
            if new:
                self._watch({each.parent for each in new}, new.__contains__, recursive=False)

    def changes(self) -> set[Path]:
        """What has changed since the last call. It waits a moment for that."""
        if not self._watches:
            time.sleep(_TICK_MILLIS / 1000)
        return {file for watch in self._watches for file in self._next(watch)}

    def _next(self, watch: Iterator[set[Path]]) -> set[Path]:
        try:
            return next(watch)
        except (OSError, RuntimeError) as error:
            raise ConfigurationError(
                f"Cannot watch {self.folder} for changes: {error}. Set WATCHFILES_FORCE_POLLING=1, "
                "or pass --no-reload."
            ) from None

    def _is_code(self, file: Path) -> bool:
        assert self.folder
        parts = file.parts[len(self.folder.parts) :]
        is_left_out = any(part.startswith(".") or part in _NOT_THE_APPS for part in parts)
        return file.suffix == ".py" and not is_left_out

    def _watch(
        self, folders: Collection[Path], matters: Callable[[Path], bool], *, recursive: bool
    ) -> None:
        import watchfiles

        watch = watchfiles.watch(
            *folders,
            watch_filter=None,  # with one, it would not return while only other files change
            debounce=400,
            rust_timeout=_TICK_MILLIS,
            yield_on_timeout=True,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        batches = (set(filter(matters, (Path(name) for _, name in each))) for each in watch)
        self._watches.append(chain([self._next(batches)], batches))  # only now has it begun
