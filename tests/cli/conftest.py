import json
import threading
import uuid

import pytest
from typer.testing import CliRunner

from stripe_inbox._core.settings import Deployment, parameter_path
from stripe_inbox._dev.emulator import emulator_environment
from stripe_inbox._dev.gateway import Gateway
from stripe_inbox.cli import app
from stripe_inbox.testing import FakeStripe
from tests.support import in_process_aws
from tests.support.shop import Shop
from tests.support.stripe_account import Installation


@pytest.fixture
def stack():
    return f"Stack{uuid.uuid4().hex[:8]}"


@pytest.fixture
def make_stepper(request, monkeypatch):
    """Builds a `Stepper` where the commands will look: in process, unless marked `ministack`."""
    if not request.node.get_closest_marker("ministack"):
        with in_process_aws.dropping_repeats():  # or a replay that SQS would drop could pass
            yield request.getfixturevalue("in_process")
        return
    for name, value in emulator_environment(request.getfixturevalue("ministack_url")).items():
        monkeypatch.setenv(name, value)
    yield request.getfixturevalue("on_ministack")


@pytest.fixture
def cli(make_stepper, stack, monkeypatch):
    """Runs a command in this process."""
    monkeypatch.setenv("STRIPE_INBOX_STACK", stack)
    return lambda *arguments, stdin=None: CliRunner().invoke(
        app, list(map(str, arguments)), stdin, catch_exceptions=False
    )


@pytest.fixture
def deploy(make_stepper, stack):
    """Records a `Stepper` as a deploy would, with its ingest behind real HTTP."""
    gateways = []

    def deploy(name="Inbox", **settings):
        shop, gateway = Shop(), Gateway(0)
        stepper = make_stepper(shop.app, **settings)
        stepper.shop = shop
        gateway.routes = {
            "POST /webhook": lambda request: stepper.ingest(request, stepper.context())
        }
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        gateways.append(gateway)
        deployment = Deployment(settings=stepper.settings, webhook_url=f"{gateway.url}/webhook")
        ssm = stepper.runtime.session.client("ssm")
        for parameter, record in {"deployment": deployment, "app": shop.app.manifest()}.items():
            path = parameter_path(stack, name, parameter)
            ssm.put_parameter(Name=path, Value=json.dumps(record.to_dict()), Type="String")
        return stepper

    yield deploy
    for gateway in gateways:
        gateway.shutdown()
        gateway.server_close()


@pytest.fixture
def install(cli, deploy, stack):
    """Deploys an inbox that has an API key for a fake Stripe."""
    with FakeStripe() as stripe:
        yield lambda **settings: Installation(
            cli, stack, deploy(stripe_api_base=stripe.url, **settings), stripe
        )
