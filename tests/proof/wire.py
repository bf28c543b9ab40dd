"""Real botocore clients whose requests go to the current world, and never to a socket."""

import json
from functools import cache
from types import SimpleNamespace

from botocore.exceptions import ReadTimeoutError
from botocore.parsers import create_parser

from tests.proof.faults import ANY_CALL, Call
from tests.proof.workers import current_worker
from tests.support import in_process_aws

_parse = create_parser("json").parse


class Session:
    """As much of `boto3.Session` as the Lambdas use. Every world has the same clients."""

    world = None

    def client(self, service, config=None):
        return _client(service, config)


@cache
def _client(service, config):
    client = in_process_aws.session().client(service, config=config)
    client.meta.events.register_last("before-call", _answer)
    return client


def _answer(model, params, context, **_):
    world, request = Session.world, json.loads(params["body"])
    service = world.services[model.service_model.service_name]
    name = " ".join([model.name, *filter(None, map(request.get, ("TableName", "IndexName")))])
    faults = (*ANY_CALL, *service.faults(model.name, request))
    tries = context["client_config"].retries["total_max_attempts"]
    call = Call(current_worker().role, name, faults, is_retried=tries > 1)

    # The SDK's own retries, without its sleeps: the same bytes again, as often as configured.
    for tries_left in reversed(range(tries)):
        try:
            status, reply = world.attempt(call, lambda f: service.answer(model.name, request, f))
        except TimeoutError:
            if not tries_left:
                raise ReadTimeoutError(endpoint_url=params["url_path"]) from None
        else:
            if reply.get("__type") != "ThrottlingException":
                break

    response = {"status_code": status, "headers": {}, "body": json.dumps(reply).encode()}
    parsed = _parse(response, model.output_shape)
    if status != 200 and (shape := model.service_model.shape_for_error_code(reply["__type"])):
        parsed |= _parse(response, shape)
    return SimpleNamespace(status_code=status), parsed
