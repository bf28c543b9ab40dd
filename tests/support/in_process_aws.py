"""AWS answered inside the test's own process, for tests that are about our code and not the wire.

MiniStack's services are called as functions, with no server. The clients are botocore's, and still
validate, serialize, parse and call their hooks. They skip what costs most and decides nothing here:
finding an endpoint, signing, HTTP and the SDK's own retries.

`tests/backends/test_contract.py` holds the answers to moto's.
"""

import json
import os
import pickle
import socket
import threading
import time
from contextlib import contextmanager
from copy import copy
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlencode

import boto3
import botocore.config
import botocore.session
from botocore.awsrequest import AWSResponse, HeadersDict
from botocore.handlers import generate_idempotent_uuid
from botocore.hooks import first_non_none_response
from botocore.parsers import create_parser
from ministack.services import dynamodb, sqs
from moto.core.botocore_stubber import MockRawResponse

REGION = "us-east-1"
_MODULES = {"events": "eventbridge", "lambda": "lambda_svc", "monitoring": "cloudwatch"}
_ONE_CALL_AT_A_TIME = threading.RLock()
_used_services = set()


def quick_copy(value):
    """What `deepcopy` gives for plain data, at less cost."""
    return pickle.loads(pickle.dumps(value))


dynamodb.copy = SimpleNamespace(deepcopy=quick_copy)
# MiniStack would read the same few expressions again for each call, and for each item of a scan.
dynamodb._tokenize = cache(dynamodb._tokenize)
dynamodb._condition_syntax_error = cache(dynamodb._condition_syntax_error)


def session():
    return boto3.Session("testing", "testing", region_name=REGION, botocore_session=_Session())


@contextmanager
def every_session():
    """Answer the sessions that the code under test makes for itself, too.

    Any other client, such as a subprocess's, is sent to a port of ours that refuses it.
    """
    with (
        patch.dict(os.environ, AWS_ENDPOINT_URL=_closed_port()[0]),
        patch.object(botocore.session, "get_session", _Session),
        patch.object(boto3, "DEFAULT_SESSION", None),
    ):
        yield


def dropping_repeats():
    """Have queues drop a repeated deduplication id even after the first was deleted, as SQS does.

    That lasts five minutes of the wall clock, however far the test's clock has moved.
    """
    return patch(f"{__name__}._forget_deleted_messages", lambda _: None)


@cache
def _closed_port():
    """Its URL, and the socket that keeps it from anyone else."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{holder.getsockname()[1]}", holder


def answer_request(request, **_):
    """Answer a signed request of an ordinary client, such as a handler's own."""
    headers = {name: _text(value) for name, value in request.headers.items()}
    service = headers["Authorization"].split("/")[3]  # the credential's scope names it
    path = "/" + request.url.split("/", 3)[3]
    status, headers, body = _answer(service, request.method, path, headers, request.body or b"")
    return AWSResponse(request.url, status, headers, MockRawResponse(body))


def forget_everything():
    with _ONE_CALL_AT_A_TIME:
        while _used_services:
            getattr(_used_services.pop(), "reset", lambda: None)()


def _answer(service, method, path, headers, body):
    module = _module(service)
    headers = {name.lower(): value for name, value in headers.items()}
    time.sleep(0)  # lets other threads run, as a wait for the network would
    with _ONE_CALL_AT_A_TIME:
        _used_services.add(module)
        try:
            module.handle_request(method, path, headers, _bytes(body), {}).send(None)
        except StopIteration as done:
            status, reply_headers, reply = done.value
        else:
            raise AssertionError(f"This call to {service} has to wait, so it needs a MiniStack.")
        if headers.get("x-amz-target", "").startswith("AmazonSQS.DeleteMessage"):
            _forget_deleted_messages(json.loads(body)["QueueUrl"])
    return status, reply_headers, _bytes(reply)


def _forget_deleted_messages(queue_url):
    """Drop a repeat only while the first is queued, as moto does."""
    queue = sqs._get_q(queue_url)
    queued = {message["dedup_cache_key"] for message in queue["messages"]}
    for key in queue["dedup_cache"].keys() - queued:
        del queue["dedup_cache"][key]


@cache
def _module(service):
    return import_module(f"ministack.services.{_MODULES.get(service, service)}")


def _bytes(value):
    return value.encode() if isinstance(value, str) else value


def _text(value):
    return value.decode() if isinstance(value, bytes) else value


class _Session(botocore.session.Session):
    """Its clients are copies of ones that were made before, since making one is slow."""

    def __init__(self):
        super().__init__(include_builtin_handlers=False)
        self.register("before-parameter-build", generate_idempotent_uuid)

    def create_client(self, service_name, config=None, region_name=None, endpoint_url=None, **_):
        region = region_name or self.get_config_variable("region")
        assert (region, endpoint_url) == (REGION, None), "This test needs moto or a MiniStack."
        validates = config is None or config.parameter_validation
        original = _original_client(service_name, validates)
        client = object.__new__(type(original))
        vars(client).update(vars(original))
        client.meta = copy(client.meta)
        client.meta.events = copy(self.get_component("event_emitter"))
        if config:
            client.meta._client_config = client.meta.config.merge(config)
        return client


@cache
def _original_client(service, validates):
    config = botocore.config.Config(parameter_validation=validates)
    core = botocore.session.Session()
    client = core.create_client(
        service, REGION, aws_access_key_id="testing", aws_secret_access_key="testing", config=config
    )
    client.__class__ = type(type(client).__name__, (type(client),), {"_make_api_call": _call})
    client.exceptions  # noqa: B018  (made on first use, and the copies must share them)
    return client


def _call(client, operation, parameters):
    """botocore's `_make_api_call`, with the hooks that the code and its tests use."""
    model, events = client.meta.service_model.operation_model(operation), client.meta.events
    name = f"{model.service_model.service_id.hyphenize()}.{operation}"
    context = {"client_config": client.meta.config}
    parameters = client._emit_api_params(parameters, model, context)
    request = client._serializer.serialize_to_request(parameters, model) | {"context": context}

    _, answer = events.emit_until_response(
        f"before-call.{name}", model=model, params=request, context=context
    )
    while answer is None:
        answer = _send(model, request)
        wishes = events.emit(f"needs-retry.{name}", operation=model, request_dict=request)
        if first_non_none_response(wishes) is not None:
            answer = None
    http, parsed = answer
    events.emit(
        f"after-call.{name}", http_response=http, parsed=parsed, model=model, context=context
    )
    if http.status_code >= 300:
        error = parsed.get("Error", {})
        code = error.get("QueryErrorCode") or error.get("Code")
        raise client.exceptions.from_code(code)(parsed, operation)
    return parsed


def _send(model, request):
    service, body = model.service_model, request["body"]
    status, headers, reply = _answer(
        service.signing_name,
        request["method"],
        request["url_path"],
        request["headers"],
        urlencode(body) if isinstance(body, dict) else body,
    )
    response = {"status_code": status, "headers": HeadersDict(headers), "body": reply}
    protocol = getattr(service, "resolved_protocol", service.protocol)  # not in the lowest botocore
    parse = create_parser(protocol).parse
    parsed = parse(response, model.output_shape)
    if status >= 300 and (shape := service.shape_for_error_code(parsed["Error"].get("Code"))):
        parsed |= parse(response, shape)
    return SimpleNamespace(status_code=status), parsed
