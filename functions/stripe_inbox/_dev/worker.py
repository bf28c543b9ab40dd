"""The process that imports the user's app and runs its consumers. A reload replaces it.

It is sent the emulator's URL, and answers `ImportedApp`. If the app is let through, it is sent the
inbox's settings, and answers once it consumes. It stops when the pipe closes.
"""

import logging
import multiprocessing
import os
import signal
import site
import sys
import sysconfig
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

from stripe_inbox._app.loading import is_absent, load_app
from stripe_inbox._dev.emulator import point_this_process_at
from stripe_inbox._dev.report import AppFailure, Reporter
from stripe_inbox._dev.runner import SECONDS_TO_FINISH, Outline, consuming, local_runtime
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.row import State
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._runtime import Runtime
from stripe_inbox.errors import ConfigurationError, NotAllowedError

_OUR_CODE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class ImportedApp:
    app: Outline | AppFailure
    files: set[Path]  # the user's own, wherever they are


class Worker:
    """The parent's handle on the process that runs the user's app."""

    def __init__(self, handlers: str, report: Reporter, *, is_reload: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs, handlers, report, is_reload))
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, interrupt)
        theirs.close()
        self.is_consuming = False

    def send(self, message: object) -> None:
        with suppress(OSError):  # `news` will tell
            self._pipe.send(message)

    def news(self) -> Any:
        """Its next message, a `AppFailure` if it has died, or None."""
        if self._pipe.closed:
            return None
        with suppress(EOFError, OSError):
            if self._pipe.poll():
                return self._pipe.recv()
        if (status := self._process.exitcode) is None:
            return None
        return AppFailure(f"The app's process ended with status {status}.", "WorkerLostError")

    def ask_to_stop(self) -> None:
        self._pipe.close()

    def stop(self) -> None:
        """Give running handlers a moment to finish, then kill the process and its children."""
        self.ask_to_stop()
        try:
            self._process.join(SECONDS_TO_FINISH + 1 if self.is_consuming else 0)
        finally:
            self.is_consuming = False
            self._process.kill()
            if hasattr(os, "killpg") and self._process.pid:
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.join()


def _work(pipe: Connection, handlers: str, report: Reporter, is_reload: bool) -> None:
    if hasattr(os, "setsid"):
        os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Thread(target=_follow_parent, daemon=True).start()
    sys.stdout = sys.stderr
    with suppress(OSError):
        sys.stdin = os.fdopen(0, closefd=False)  # for breakpoint()

    with suppress(EOFError, ConnectionError):
        endpoint = pipe.recv()
        point_this_process_at(endpoint)  # before the import, which may create clients
        try:
            app = load_app(handlers, Path.cwd())
        except ConfigurationError as error:
            pipe.send(_not_imported(handlers, error))
            return
        logging.basicConfig()  # Lambda gives the root logger a handler too
        pipe.send(ImportedApp(Outline.of(app), _own_files()))
        runtime = local_runtime(pipe.recv(), endpoint, report.log)
        report.follow(app, runtime)
        retried = _retry_what_waits(runtime) if is_reload else 0
        with consuming(runtime, app):
            pipe.send(retried)
            pipe.recv()


def _follow_parent() -> NoReturn:
    """Wait for the parent to die, however it does, then end this process and its children."""
    if parent := multiprocessing.parent_process():
        parent.join()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _not_imported(handlers: str, error: ConfigurationError) -> ImportedApp:
    cause = error.__cause__
    if cause is None or is_absent(handlers.partition(":")[0], cause):
        return ImportedApp(
            AppFailure(str(error), type(error).__name__, is_misnamed=True), _own_files()
        )
    # A module that failed is no longer in sys.modules.
    files = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
    files += [str(cause.filename)] if isinstance(cause, SyntaxError) else []
    return ImportedApp(AppFailure.of(str(error), cause), _own_files(*files))


def _own_files(*also: str) -> set[Path]:
    modules = [each for name, each in sys.modules.copy().items() if "_main__" not in name]
    # Not by getattr, which would wake a lazy module.
    names = [*also, *(_attributes(each).get("__file__") for each in modules)]
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    others = tuple(os.path.realpath(each) + os.sep for each in (*installed, str(_OUR_CODE)))
    files = {Path(name).resolve() for name in names if isinstance(name, str)}
    return {file for file in files if not str(file).startswith(others) and file.is_file()}


def _attributes(module: object) -> dict[str, Any]:
    with suppress(AttributeError):
        return dict(object.__getattribute__(module, "__dict__"))
    return {}


def _retry_what_waits(runtime: Runtime) -> int:
    """Replay every row that is waiting to retry, and return how many there were.

    The change that caused this reload may be the fix, so nothing sits out its backoff.
    """
    repairer, retried = Repairer(runtime.inbox, runtime.dispatcher, runtime.clock, "reload"), 0
    entries = sorted(runtime.reader.indexed(StateIndex.OPEN), key=lambda entry: entry.received_at)
    for row in runtime.reader.summaries([entry.id for entry in entries]):
        if row.state is State.RETRYING:
            with suppress(NotAllowedError):  # the sweeper has just queued it
                repairer.replay(row)
            retried += 1
    return retried
