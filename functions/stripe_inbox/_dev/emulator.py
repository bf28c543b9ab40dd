"""The embedded AWS, MiniStack on loopback, and boto3 pointed at it and nowhere else."""

import ipaddress
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.config import Config

from stripe_inbox._core.extras import require_extra
from stripe_inbox.errors import StripeInboxError

_HOST = "127.0.0.1"
_START_SECONDS = 60
# MiniStack reads many common names (AUTH, SERVICES, USE_SSL), so it inherits only these.
_INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "SYSTEMROOT")

# The emulator's process, which ends when its stdin closes. The kernel closes that however the
# parent dies, SIGKILL included.
_CHILD = """
import os, shutil, signal, threading

def follow_parent(folder=os.getcwd()):
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)  # with any Lambda workers that it started
    os._exit(0)

threading.Thread(target=follow_parent, daemon=True).start()
from ministack.app import main
main()
"""


@contextmanager
def ministack() -> Iterator[str]:
    """Yield the URL of an empty emulator, which lives no longer than this process."""
    require_extra("local", "ministack")
    port = _free_port()
    with TemporaryDirectory(prefix="stripe-inbox-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "ministack.log")
        with (
            log.open("wb") as output,
            subprocess.Popen(
                [sys.executable, "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=_environment(port, folder),
                start_new_session=True,  # Ctrl-C is for the parent, which still needs it to stop
            ) as child,
        ):
            _wait_until_listening(child, port, log)
            yield f"http://{_HOST}:{port}"


def _environment(port: int, folder: str) -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "BIND_HOST": _HOST,
        "GATEWAY_PORT": str(port),
        "TMPDIR": folder,
        "LOG_LEVEL": "WARNING",
        "LAMBDA_EXECUTOR": "local",
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
        # Given a Docker daemon, MiniStack would remove containers that it takes for its own.
        "DOCKER_HOST": f"unix://{folder}/no-docker",
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])


def _wait_until_listening(child: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return
        time.sleep(0.03)
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] or "no output"
    raise StripeInboxError(
        f"MiniStack did not start ({last_words}). Try again, or reinstall the `local` extra."
    )


REGION = "us-east-1"
_FAKE_CREDENTIAL = "test"


def is_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port  # a malformed port raises
        is_local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
    return is_local and parts.scheme in ("http", "https") and "@" not in parts.netloc


def emulator_session(endpoint: str) -> boto3.Session:
    """A session that ignores the user's AWS variables, profiles and proxies."""
    variables: dict[str, Any] = {
        name: (None, None, os.devnull if name.endswith("_file") else default, convert)
        for name, (_, _, default, convert) in botocore.session.Session.SESSION_VARIABLES.items()
    }
    core = botocore.session.Session(session_vars=variables)
    core.set_default_client_config(Config(proxies={}))
    return _EmulatorSession(endpoint, core)


def emulator_environment(endpoint: str) -> dict[str, str]:
    """The variables that point any other AWS client at the emulator."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": _FAKE_CREDENTIAL,
        "AWS_SECRET_ACCESS_KEY": _FAKE_CREDENTIAL,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def point_this_process_at(endpoint: str) -> None:
    """Point every boto3 client of this process at the emulator, with fake credentials.

    The handlers may make their own calls, which must never meet real credentials.
    """
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
    os.environ.update(emulator_environment(endpoint), **dict.fromkeys(files, os.devnull))
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = ",".join(filter(None, [unproxied, urlsplit(endpoint).hostname]))
    os.environ.update(no_proxy=hosts, NO_PROXY=hosts)
    boto3.DEFAULT_SESSION = None


class _EmulatorSession(boto3.Session):
    def __init__(self, endpoint: str, core: botocore.session.Session) -> None:
        super().__init__(
            _FAKE_CREDENTIAL, _FAKE_CREDENTIAL, region_name=REGION, botocore_session=core
        )
        self._endpoint = endpoint

    def client(self, *arguments: Any, **options: Any) -> Any:
        options["endpoint_url"] = self._endpoint
        return super().client(*arguments, **options)
