"""One Lambda instance: a process of its own, started from a bundle."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.bundles import lambda_python

_HOST = Path(__file__).with_name("host.py")


class Invocation(NamedTuple):
    result: Any
    cpu: float  # seconds, of this process alone: the emulator's are not in it
    wall: float
    peak_bytes: int
    log: list[str]


@dataclass(frozen=True)
class Function:
    bundle: Path
    handler: str
    environment: Mapping[str, str]
    timeout: int


class Instance:
    def __init__(self, function: Function) -> None:
        self._handler = function.handler
        self.peak_mb = 0.0
        self.cpu_seconds = 0.0  # of its invocations
        self._process = subprocess.Popen(
            # -B: Lambda's code folder is read-only, even to root.
            [lambda_python(), "-ISB", _HOST, function.bundle, str(function.timeout)],
            env={**function.environment, "_HANDLER": function.handler},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, event: Any) -> Invocation:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(event), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RuntimeError(f"{self._handler} failed. Its error is above.")
        invocation = Invocation(*json.loads(reply))
        self.peak_mb = invocation.peak_bytes / 2**20
        self.cpu_seconds += invocation.cpu
        return invocation

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
