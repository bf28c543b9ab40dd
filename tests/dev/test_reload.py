"""`dev` while its app is being edited."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from stripe_inbox.cli._samples import sample
from stripe_inbox.cli._send import deliver
from tests.dev.dev_process import COMMAND, dev_process, eventually

pytestmark = pytest.mark.slow

HANDLERS = """
from datetime import timedelta
from stripe_inbox import App, RetryLater
from shop import prices

app = App()
credits = app.table("credits", partition_key="customer")

@app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])
def grant(event, op):
    if prices.CREDITS is None:
        raise RetryLater(timedelta(hours=1))
    op.update(
        credits,
        Key={"customer": event.customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": prices.CREDITS},
    )
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def logged(dev, message):
    lines = map(json.loads, dev.log.read_text().splitlines())
    return [line for line in lines if line["message"] == message]


def test_the_inbox_outlasts_good_and_bad_edits_of_a_src_layout(tmp_path):
    package = tmp_path / "src" / "shop"
    write(package, {"__init__.py": "", "handlers.py": HANDLERS, "prices.py": "CREDITS = None"})
    with dev_process(tmp_path, "--app", "shop.handlers:app", PYTHONDONTWRITEBYTECODE="") as dev:
        assert dev.post(sample("invoice.paid", "cus_waiting")).is_stored
        eventually(lambda: logged(dev, "retrying"))

        # The same size and time, which Python's bytecode cache takes for the same file.
        before = (package / "prices.py").stat()
        write(package, {"prices.py": "CREDITS = 1000"})
        os.utime(package / "prices.py", ns=(before.st_atime_ns, before.st_mtime_ns))
        eventually(lambda: dev.balances() == {"cus_waiting": 1000}, 30)

        write(package, {"prices.py": "CREDITS = = 1"})
        [broken] = eventually(lambda: logged(dev, "not reloaded"))
        assert broken["error_class"] == "SyntaxError"
        assert "invalid syntax" not in dev.log.read_text()
        meanwhile = sample("invoice.paid", "cus_meanwhile")
        assert dev.post(meanwhile).is_stored

        renamed = HANDLERS.replace('"grant"', '"credit"')
        write(package, {"handlers.py": renamed, "prices.py": "CREDITS = 7"})
        eventually(lambda: 'formerly="grant"' in logged(dev, "not reloaded")[-1].get("reason", ""))
        assert dev.audit(f"/{meanwhile['id']}").json()["attempts"] == 0

        mended = renamed.replace('"credit",', '"credit", formerly="grant",')
        write(package, {"handlers.py": mended + 'app.table("added", partition_key="id")'})
        dev.settle()
        assert dev.balances() == {"cus_waiting": 1000, "cus_meanwhile": 7}
        assert [row["state"] for row in dev.events()] == ["processed"] * 2
        assert len(dev.scan("stripe-inbox-dev-keys")) == 2
        assert dev.scan("stripe-inbox-dev-app-added") == []
        dev.process.terminate()
        assert (dev.process.stdout.read(), dev.process.wait()) == (b"", 0)


FAILING = """
from stripe_inbox import App, Reject, Skip
import library

app = App()

def by_id(event):
    return event.object["id"]

def refuse(where):
    raise Reject(f"{where} says {library.WORD}\\x1b[2J")

@app.operation("mail", on="invoice.paid", key=by_id)
def mail(event, op):
    op.send("receipt", {})

@app.operation("pass", on="invoice.paid", key=by_id)
def skip(event, op):
    raise Skip("not ours")

app.sender("receipt")(lambda message: refuse("sender"))
app.operation("a", on="refund.created", key=by_id)(lambda event, op: refuse("handler"))
app.operation("b", on="refund.created", key=lambda event: refuse("key"))(mail)
app.operation("c", on="refund.created", key=by_id, when=lambda event: refuse("when"))(mail)
"""


@contextmanager
def for_a_person(folder, *arguments, **environment):
    log = folder / "dev.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*COMMAND, "dev", "--port", "0", "--secret", "whsec_1", *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        try:
            yield lambda text: eventually(lambda: text in log.read_text(), 60) and log.read_text()
        finally:
            process.kill()


def test_a_person_sees_each_event_and_each_failure_from_a_broken_start_on(tmp_path):
    write(tmp_path, {"project/handlers.py": FAILING, "elsewhere/library.py": "WORD = ("})
    path = os.pathsep.join([str(tmp_path / "elsewhere"), os.environ.get("PYTHONPATH", "")])
    with for_a_person(tmp_path / "project", "--app", "handlers:app", PYTHONPATH=path) as shown:
        text = shown("Events wait for your next save")
        assert re.search(r'(?s)handlers.py", line 3.*WORD = \(.*SyntaxError', text)
        assert "importlib" not in text

        write(tmp_path, {"elsewhere/library.py": 'WORD = "no"'})
        url = re.search(r"http\S+/webhook", shown("Ready."))[0]
        paid, refund = sample("invoice.paid"), sample("refund.created")
        for event in (paid, refund):
            assert deliver(url, json.dumps(event).encode(), "whsec_1").is_stored
        shown(f"stripe-inbox replay {refund['id']}")
        text = shown("receipt failed (Reject")

    [line] = [each for each in text.splitlines() if "invoice.paid " in each]
    subject = f"invoice.paid {paid['data']['object']['id']} ({paid['id']})"
    assert line[9:] == f"processed  {subject}: mail committed; pass skipped (not ours)"
    assert text.count("Traceback") == 5
    for where in ("handler", "key", "when", "sender"):
        assert f".Reject: {where} says no\\x1b[2J\n" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--app", "handlers:app", "--json"], "Importing handlers failed"),
        (["--app", "handlers:app", "--no-reload"], "Importing handlers failed"),
        (["--app", "handler:app"], "There is no module 'handler'"),
    ],
)
def test_a_start_that_no_edit_will_mend_fails(tmp_path, ministack_url, arguments, cause):
    write(tmp_path, {"handlers.py": "app = ("})
    command = [*COMMAND, "dev", "--port", "0", "--aws-endpoint", ministack_url, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"Error: {cause}")


SPAWNING = """
import os, subprocess, sys
from stripe_inbox import App

app = App()
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open("pids", "a") as pids:
    print(os.getpid(), child.pid, file=pids)
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_nothing_outlives_a_reload_or_a_kill_even_in_an_import_that_hangs(tmp_path):
    def pids():
        return Path(tmp_path, "pids").read_text().split()

    write(tmp_path, {"handlers.py": SPAWNING})
    with dev_process(tmp_path, "--app", "handlers:app") as dev:
        write(tmp_path, {"handlers.py": SPAWNING + "while True: pass"})
        eventually(lambda: len(pids()) == 4)
        assert list(map(is_running, pids())) == [False, False, True, True]
        dev.process.kill()
        eventually(lambda: not any(map(is_running, pids())), 30)


def test_a_script_sees_the_apps_crash(tmp_path):
    write(tmp_path, {"handlers.py": SPAWNING})
    with dev_process(tmp_path, "--app", "handlers:app") as dev:
        worker, child = (tmp_path / "pids").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        assert dev.process.wait(60) == 1
    assert "The app's process ended with status -9" in dev.log.read_text()
    assert not is_running(child)
