"""The stock CDK CLI against a MiniStack of its own. Both are installed under build/."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import boto3
import pytest
import urllib3

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "build" / "deploy-test"
REGION = "us-east-1"
ACCESS_KEY = "stripe-inbox-deploy-test"  # the CDK CLI caches an account id for each key


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"


@dataclass
class Cloud:
    url: str
    cli: Path
    scratch: Path

    def client(self, service):
        session = boto3.Session(ACCESS_KEY, "test", region_name=REGION)
        return session.client(service, endpoint_url=self.url)

    def cdk(self, *arguments):
        environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "CDK_DISABLE_VERSION_CHECK": "1",
            "CDK_HOME": str(self.scratch / "home"),
        }
        output = f"--output={self.scratch / 'cdk.out'}"
        run(self.cli, "--no-notices", output, *arguments, cwd=ROOT, env=environment)

    def deploy(self, *arguments, stack="StripeInbox"):
        """Deploy, and return what the stack recorded for the commands."""
        self.cdk("deploy", "--require-approval=never", *arguments)
        reply = self.client("ssm").get_parameter(Name=f"/stripe-inbox/{stack}/Inbox/deployment")
        return json.loads(reply["Parameter"]["Value"])


@pytest.fixture(scope="session")
def cdk_cli():
    from stripe_inbox_cdk.toolchain import missing_tool

    assert missing_tool() is None
    folder = TOOLS / "node"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "package.json", folder)
    run("npm", "install", "--no-audit", "--no-fund", "--no-update-notifier", cwd=folder)
    return folder / "node_modules" / ".bin" / "cdk"


@pytest.fixture(scope="session")
def ministack_command():
    """Lambdas can import whatever is installed beside MiniStack, so little may be."""
    from stripe_inbox_cdk.bundling.bytecode import find_compiler

    venv = TOOLS / "ministack"
    if not venv.exists():
        run(find_compiler() or sys.executable, "-m", "venv", venv)
    run(venv / "bin" / "pip", "install", f"ministack=={version('ministack')}")
    return venv / "bin" / "ministack"


@pytest.fixture(scope="session")
def cloud(cdk_cli, ministack_command, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("deploy")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cloud = Cloud(f"http://127.0.0.1:{port}", cdk_cli, scratch)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "AWS_ENDPOINT_URL": cloud.url,
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "LAMBDA_EXECUTOR": "local",
        "TMPDIR": str(scratch),
    }
    with (scratch / "ministack.log").open("w") as log:
        process = subprocess.Popen(
            [ministack_command], cwd=scratch, env=environment, stdout=log, stderr=log
        )
    try:
        patiently = urllib3.Retry(total=150, backoff_factor=0.2, backoff_max=0.2)
        urllib3.request("GET", f"{cloud.url}/_ministack/health", retries=patiently)
        cloud.cdk("bootstrap", f"aws://000000000000/{REGION}")
        yield cloud
    finally:
        process.terminate()
        process.wait(timeout=30)
