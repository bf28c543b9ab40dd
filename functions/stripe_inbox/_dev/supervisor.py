"""Keeping a worker on the app's latest code. The inbox outlasts them all, and events wait in it."""

from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import NoReturn

from stripe_inbox._dev.report import AppFailure, Reporter
from stripe_inbox._dev.runner import LocalInbox, LocalStack, Outline
from stripe_inbox._dev.watcher import Watcher
from stripe_inbox._dev.worker import ImportedApp, Worker
from stripe_inbox.errors import OperationHeldError, StripeInboxError


class Supervisor:
    def __init__(self, handlers: str, report: Reporter, watcher: Watcher) -> None:
        self._handlers, self._report, self._watcher = handlers, report, watcher
        self._worker: Worker | None = Worker(handlers, report, is_reload=False)
        self._has_run = False

    def run(
        self, stack: LocalStack, endpoint: str, announce: Callable[[LocalInbox], None]
    ) -> NoReturn:
        """Deploy the app, and replace its worker after each save, for as long as `dev` runs.

        `announce` is called once, when the first app is running.
        """
        assert self._worker
        self._worker.send(endpoint)
        changed, inbox = set[Path](), None
        while True:
            if saved := self._watcher.changes():
                changed |= saved
                self._replace_worker(saved).send(endpoint)
            if not (worker := self._worker):
                continue
            match worker.news():
                case ImportedApp(Outline() as app, files):
                    self._watcher.add(files)
                    try:
                        inbox = stack.deploy(app)
                    except OperationHeldError as error:
                        self._wait_for_a_fix(AppFailure(str(error), type(error).__name__))
                    else:
                        worker.send(inbox.runtime.settings)
                case ImportedApp(AppFailure() as problem, files):
                    self._watcher.add(files)
                    self._wait_for_a_fix(problem)
                case AppFailure() as problem:
                    self._wait_for_a_fix(problem)
                case int(retried) if inbox:
                    worker.is_consuming = True
                    if changed:
                        self._report.reloaded(changed, retried)
                    if not self._has_run:
                        announce(inbox)
                    changed, self._has_run = set(), True

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.stop()

    def _replace_worker(self, saved: set[Path]) -> Worker:
        old = self._worker
        if old:
            old.ask_to_stop()
        try:  # the new one gets ready meanwhile, and imports the app only once the old has gone
            self._worker = Worker(self._handlers, self._report, is_reload=True)
        finally:
            if old:
                old.stop()
        for file in saved:  # Python would miss an edit of the same size within the same second
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
        return self._worker

    def _wait_for_a_fix(self, problem: AppFailure) -> None:
        """Stop the worker, and report the problem so that the next save can mend it.

        Raises instead if no file is watched, or if nobody would mend it, as when a script is
        waiting for the app to start.
        """
        has_crashed = bool(self._worker and self._worker.is_consuming)
        self.close()
        is_a_bad_save = self._has_run and not has_crashed
        can_be_mended = self._report.has_reader and not problem.is_misnamed
        if self._watcher.folder and (is_a_bad_save or can_be_mended):
            self._report.stopped(problem)
        else:
            raise StripeInboxError(problem.message)
