"""Our own Lambdas' bundle has only some of botocore's data."""

import re
from pathlib import Path

import botocore.loaders
import botocore.session
import pytest
from botocore.exceptions import UnknownServiceError

import stripe_inbox
from stripe_inbox_cdk.bundling.imports import NOT_FOR_LAMBDA
from stripe_inbox_cdk.bundling.sdk_data import SERVICES, copy_for_our_clients

PACKAGE = Path(stripe_inbox.__file__).parent
IN_THE_USERS_PROCESS = ("_client.py", "senders.py", *NOT_FOR_LAMBDA)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    packages, bundle = tmp_path_factory.mktemp("packages"), tmp_path_factory.mktemp("bundle")
    (packages / "botocore").mkdir()
    (packages / "botocore" / "data").symlink_to(botocore.loaders.Loader.BUILTIN_DATA_PATH)
    copy_for_our_clients(packages, bundle)
    return bundle / "botocore" / "data"


def session_on(data):
    session = botocore.session.Session()
    loader = botocore.loaders.Loader([str(data)], include_default_search_paths=False)
    session.register_component("data_loader", loader)
    session.set_credentials("test", "test")
    return session


def test_it_has_every_service_that_our_lambdas_call():
    files = (
        path
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in IN_THE_USERS_PROCESS
    )
    called = {name for f in files for name in re.findall(r'\.client\(\s*"(.+?)"', f.read_text())}
    assert "dynamodb" in called
    assert called <= set(SERVICES)


def test_each_client_is_made_as_from_the_whole_data(data, monkeypatch):
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    cut, whole = session_on(data), session_on(botocore.loaders.Loader.BUILTIN_DATA_PATH)

    def made(session):
        regions = ("us-east-1", "cn-north-1", "us-gov-west-1")
        clients = (session.create_client(name, region) for name in SERVICES for region in regions)
        return [(each.meta.endpoint_url, each.meta.partition) for each in clients]

    assert made(cut) == made(whole)
    put = cut.get_service_model("dynamodb").operation_model("PutItem")
    assert (put.documentation, put.input_shape.required_members) == ("", ["TableName", "Item"])
    assert cut.get_waiter_model("dynamodb").get_waiter("TableExists")
    assert cut.get_paginator_model("dynamodb").get_paginator("Query")
    with pytest.raises(UnknownServiceError):
        cut.create_client("ses", "us-east-1")
