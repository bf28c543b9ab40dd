"""What `dev` writes to standard error."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stripe_inbox._app.app import App
from stripe_inbox._app.around import Run
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._dev.report import AppFailure, traceback_of
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Kind, OperationRecord, Outcome, Row, State
from stripe_inbox._runtime import Runtime
from stripe_inbox.cli._output import log_as_json, log_for_people, log_step, plain, write_log
from stripe_inbox.errors import OperationHeldError


class ForScripts:
    """The reporter for `--json`: the Lambdas' own log lines, with no error text or traceback."""

    has_reader = False

    def log(self, line: str) -> None:
        log_as_json(line)

    def follow(self, app: App, runtime: Runtime) -> None:
        pass

    def stopped(self, problem: AppFailure) -> None:
        # A refusal is what CloudFormation would be told, and holds only the operations' names.
        is_refusal = problem.error_class == OperationHeldError.__name__
        reason = problem.message if is_refusal else None
        Telemetry("", self.log).warning(
            "not reloaded", error_class=problem.error_class, reason=reason
        )

    def reloaded(self, files: Collection[Path], retried: int) -> None:
        Telemetry("", self.log).info("reloaded", retried=retried)


class ForPeople:
    """The default reporter: a line for each attempt at a row, and each failure in full."""

    has_reader = True

    def __init__(self) -> None:
        self._reader: InboxReader | None = None
        self._is_stopped = False

    def log(self, line: str) -> None:
        entry = json.loads(line)
        match entry:
            case {"operation": _, "message": outcome} if outcome in tuple(Outcome):
                pass  # its row's line follows
            case {"message": "stored", "type": type, "id": id}:
                if self._is_stopped:
                    log_step("stored", f"{type} ({id}) waits for the app")
            case {"message": "duplicate", "type": type, "id": id}:
                log_step("duplicate", f"{type} ({id}) was delivered again")
            case {"message": state, "id": id, "attempts": _} if row := self._row(id):
                log_step(state, _describe(row))
            case _:
                log_for_people(line)

    def follow(self, app: App, runtime: Runtime) -> None:
        self._reader = runtime.reader
        app.around(_showing_failure)

    def stopped(self, problem: AppFailure) -> None:
        self._is_stopped = True
        if problem.traceback:
            _write_lines(problem.traceback)
        log_step("stopped", f"{problem.message.rstrip('.')}. Events wait for your next save.")

    def reloaded(self, files: Collection[Path], retried: int) -> None:
        self._is_stopped = False
        first, *others = sorted(str(file).removeprefix(f"{Path.cwd()}{os.sep}") for file in files)
        more = f" and {len(others)} more" if others else ""
        log_step("reloaded", first + more + (f"; retrying {retried} now" if retried else ""))

    def _row(self, row_id: str) -> Row | None:
        with suppress(Exception):  # the log's own line will do
            return self._reader.summaries([row_id])[0] if self._reader else None
        return None


@contextmanager
def _showing_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _write_lines(
            f"{run.name} failed for {run.event_id}, on attempt {run.attempt}:\n"
            + traceback_of(error)
        )
        raise


def _write_lines(text: str) -> None:
    write_log("\n".join(f"  {plain(line)}" for line in text.split("\n")))


def _describe(row: Row) -> str:
    if row.kind is Kind.MESSAGE:
        subject = f"message of {row.object_id}"
    else:
        subject = " ".join(filter(None, (row.type, row.object_id, f"({row.id})")))
    results = "; ".join(map(_result, row.operations.values())) or _result_without_records(row)
    remedy = f". After a fix: stripe-inbox replay {row.id}" if row.state is State.DEAD else ""
    return f"{subject}: {results}".rstrip(".") + remedy


def _result(record: OperationRecord) -> str:
    if record.outcome is Outcome.DUPLICATE:
        return f"{record.name} already done by {record.winner}"
    why = record.error.summary if record.error else record.reason
    return f"{record.name} {record.outcome}" + (f" ({why})" if why else "")


def _result_without_records(row: Row) -> str:
    """Describe a row that has no operation's record, such as a message that was sent."""
    if row.kind is Kind.MESSAGE and row.state is State.PROCESSED:
        return f"{row.type} sent"
    return row.error.summary if row.error else "no operation applies"
