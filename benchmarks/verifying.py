"""Runs a command, and notes what it took. DynamoDB is answered here, from one row and one key.

An emulator that held them all would take longer than what is being measured.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from typing import Any

from botocore.handlers import BUILTIN_HANDLERS

from benchmarks.host import peak_bytes
from stripe_inbox.cli import app


def main(stored_text: str, figures: str, *command: str) -> None:
    stored, calls, lock = json.loads(stored_text), Counter[str](), Lock()

    def item(item_id: str) -> Any:
        if stored and item_id.startswith("credits#in_"):
            event_id = item_id.replace("credits#in_", "evt_")
            return stored["key"] | {"id": {"S": item_id}, "event_id": {"S": event_id}}
        return stored["row"] | {"id": {"S": item_id}} if item_id.startswith("evt_") else None

    def answer(model: Any, params: Any, **_: Any) -> Any:
        with lock:
            calls[model.name] += 1
        found = {
            table: list(filter(None, (item(key["id"]["S"]) for key in wanted["Keys"])))
            for table, wanted in json.loads(params["body"]).get("RequestItems", {}).items()
        }
        return SimpleNamespace(status_code=200), {"Responses": found, "Items": []}

    BUILTIN_HANDLERS.append(("before-call.dynamodb", answer))
    started = time.process_time()
    app(list(command), standalone_mode=False)
    taken = {"cpu_seconds": time.process_time() - started, "peak_mb": peak_bytes() / 2**20}
    Path(figures).write_text(json.dumps(taken | {"dynamodb_calls": calls}))


if __name__ == "__main__":
    main(*sys.argv[1:])
