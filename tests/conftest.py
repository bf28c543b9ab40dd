import gc
import os
from contextlib import ExitStack, closing
from functools import cache
from unittest.mock import patch

import boto3
import pytest
from botocore.hooks import EventAliaser
from moto import mock_aws
from moto.core.utils import method_names_from_class

from stripe_inbox import Postgres
from stripe_inbox.testing import FakeStripe, _harness, _sandbox
from tests.support import in_process_aws, stripe_sdk
from tests.support.postgres import Database
from tests.support.stepper import Stepper

# The AWS libraries keep millions of objects alive, and each full collection walks them all.
gc.set_threshold(50_000, 20, 100)

# Whatever the developer's shell holds, no test can reach a real account.
for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
    del os.environ[name]
for name in ("STRIPE_API_KEY", "STRIPE_API_BASE", "STRIPE_WEBHOOK_SECRET", "STRIPE_INBOX_STACK"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CDK_DISABLE_CLI_TELEMETRY="true",
)


@pytest.fixture(scope="session", autouse=True)
def shared_service_models():
    with patch("botocore.session.create_loader", lambda *_: _sandbox.shared_loader()):
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_look_ups():
    """botocore works these out again for each client, and moto for each call."""
    alias = cache(EventAliaser(None)._alias_event_name)
    with (
        patch.object(EventAliaser, "_alias_event_name", staticmethod(alias)),
        patch("moto.core.responses.method_names_from_class", cache(method_names_from_class)),
    ):
        yield


@pytest.fixture(autouse=True)
def stripe_requests():
    """Each request that a fake Stripe gets must be one that the installed SDK could have made.

    A test that sends a wrong one on purpose clears this list.
    """
    requests, answer = [], FakeStripe._answer

    def noting(fake, request):
        requests.append(request)
        return answer(fake, request)

    with patch.object(FakeStripe, "_answer", noting):
        yield requests
    if stripe_sdk.IS_OF_OUR_VERSION:
        assert not {fault for each in requests for fault in stripe_sdk.faults_of(each)}


@pytest.fixture(scope="module", autouse=True)
def harness_backend(request):
    """Puts the in-process AWS under the harness, except in a file that is marked `moto`."""
    with ExitStack() as stack:
        stack.callback(in_process_aws.forget_everything)
        if not request.node.get_closest_marker("moto"):
            stack.enter_context(patch.object(_harness, "moto_session", in_process_aws.session))
            stack.enter_context(patch.object(_sandbox, "_answer", in_process_aws.answer_request))
        yield


@pytest.fixture
def in_process():
    """Builds a `Stepper` on the in-process AWS. Use this unless the test needs an emulator."""
    with in_process_aws.every_session():
        yield lambda app, **settings: Stepper(in_process_aws.session(), app, **settings)


@pytest.fixture
def on_moto():
    """Builds a `Stepper` on moto, for what needs all of botocore, or moto's own services."""
    with mock_aws():
        yield lambda app, **settings: Stepper(boto3.Session(), app, **settings)


@pytest.fixture(scope="session")
def ministack_url():
    from stripe_inbox._dev.emulator import ministack

    with ministack() as url:
        yield url


@pytest.fixture
def on_ministack(ministack_url):
    """Builds a `Stepper` on MiniStack, for threads that race and for other processes."""
    from stripe_inbox._dev.emulator import emulator_session

    return lambda app, **settings: Stepper(emulator_session(ministack_url), app, **settings)


@pytest.fixture
def database():
    with closing(Database()) as database:
        database.run("CREATE TABLE grants (customer text, credits int)")
        yield database


@pytest.fixture
def postgres(database):
    with closing(Postgres(dsn=database.dsn)) as store:
        yield store
