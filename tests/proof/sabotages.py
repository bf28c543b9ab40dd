"""Ways to break the product, applied from outside. Each must be caught, and for its own reason."""

import datetime
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest.mock import patch

from aws_lambda_powertools.utilities import idempotency
from aws_lambda_powertools.utilities.idempotency.exceptions import IdempotencyAlreadyInProgressError
from aws_lambda_powertools.utilities.idempotency.persistence import base, datarecord, dynamodb

from stripe_inbox import Operation
from stripe_inbox._app import user_code
from stripe_inbox._clients.dynamodb import Dynamo
from stripe_inbox._core.failure import Failure
from stripe_inbox._inbox import writer
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit
from stripe_inbox._keys import dynamodb as keys
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.memory import Memory
from stripe_inbox._keys.staging import StagedItem
from stripe_inbox._pipeline import consume, dispatch, operations
from stripe_inbox._pipeline.sweep import Sweeper
from stripe_inbox.errors import KeyBusyError
from tests.proof.faults import Breach
from tests.proof.simulation import simulate
from tests.proof.wire import Session

MOST_SEEDS = 400
SABOTAGES = {}


@dataclass(frozen=True)
class Sabotage:
    name: str
    breach: Breach
    patches: object

    @contextmanager
    def applied(self):
        with ExitStack() as stack:
            for each in self.patches():
                stack.enter_context(each)
            yield

    def hunt(self):
        """The first seed that shows this sabotage's own breach, with what it showed."""
        with self.applied():
            for seed in range(MOST_SEEDS):
                if detail := simulate(seed).breaches.get(self.breach):
                    return seed, detail
        return None


def sabotage(breach):
    def register(patches):
        SABOTAGES[patches.__name__] = Sabotage(patches.__name__, breach, patches)
        return patches

    return register


@sabotage(Breach.DOUBLED)
def no_fence_on_the_key():
    completion = keys.DynamoClaim._completion

    def unfenced(*arguments):
        request = completion(*arguments)
        return request | {"ConditionExpression": "#token = :token OR attribute_exists(id)"}

    yield patch.object(keys.DynamoClaim, "_completion", unfenced)


@sabotage(Breach.REOPENED)
def no_fence_on_the_row():
    yield patch.object(writer, "_HOLDS_LEASE", "attribute_exists(#id)")


def _in_two_calls(order):
    transact = Dynamo.transact

    def split(dynamo, actions):
        tables = [request["TableName"] for action in actions for request in action.values()]
        ours = [a for a, table in zip(actions, tables, strict=True) if table in ("keys", "inbox")]
        for part in [ours, [action for action in actions if action not in ours]][::order]:
            transact(dynamo, part)

    yield patch.object(Dynamo, "transact", split)
    yield patch.object(keys, "_explain", lambda *_: KeyBusyError())  # it counts on one call


@sabotage(Breach.DOUBLED)
def writes_then_key_in_separate_calls():
    yield from _in_two_calls(-1)


@sabotage(Breach.DROPPED)
def key_then_writes_in_separate_calls():
    yield from _in_two_calls(1)


@sabotage(Breach.PASSED_OVER)
def event_id_as_every_deduplication_id():
    hint_for = dispatch.hint_for
    yield patch.object(dispatch, "hint_for", lambda row: hint_for(replace(row, dispatches=0)))


@sabotage(Breach.LEFT_OPEN)
def no_sweeper():
    yield patch.object(Sweeper, "sweep", lambda *_: None)


@sabotage(Breach.LEFT_OPEN)
def only_the_first_part_of_the_sweep():
    sweep = Sweeper.sweep

    def partial(sweeper, has_time, part):
        if part.number == 0:
            sweep(sweeper, has_time, part)

    yield patch.object(Sweeper, "sweep", partial)


@sabotage(Breach.DOUBLED)
def the_stock_powertools_layer():
    """`DynamoDBPersistenceLayer` as it comes, around a function that commits the writes."""

    def run_once(key, claim, run, commit, context):
        runtime, ran = Session.world.runtime, []
        layer = idempotency.DynamoDBPersistenceLayer("keys", boto3_client=runtime.dynamo.client)

        @idempotency.idempotent_function(
            data_keyword_argument="text",
            persistence_store=layer,
            config=idempotency.IdempotencyConfig(lambda_context=context),
        )
        def protected(text):
            run()
            commit()
            ran.append(text)

        try:
            protected(text=key.id)
        except IdempotencyAlreadyInProgressError:
            raise KeyBusyError from None
        return None if ran else Commit(None, runtime.clock.now())

    class Simulated(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return Session.world.clock.now()

    transact = Dynamo.transact
    yield patch.object(operations, "run_once", run_once)
    yield patch.object(Dynamo, "transact", lambda dynamo, actions: transact(dynamo, actions[1:]))
    yield patch.object(keys, "_explain", lambda *_: KeyBusyError())
    clock = SimpleNamespace(**vars(datetime) | {"datetime": Simulated})
    for module in (base, datarecord, dynamodb):
        yield patch.object(module, "dt", clock)


@sabotage(Breach.LOST_UPDATE)
def no_guard_on_what_was_read():
    yield patch.object(StagedItem, "_guarded", lambda _, request: request)


@sabotage(Breach.NOT_STORED)
def acknowledging_a_failed_write():
    add = Inbox.add

    def hopeful(*arguments):
        try:
            return add(*arguments)
        except Exception:
            return True

    yield patch.object(Inbox, "add", hopeful)


@sabotage(Breach.SENT_UNCOMMITTED)
def messages_stored_before_the_commit():
    commit = keys.DynamoClaim.commit

    def eager(claim, done, writes, row_update):
        for message in done.outbox:
            claim._inbox.add(message, "eager")
        commit(claim, replace(done, outbox=()), writes, row_update)

    yield patch.object(keys.DynamoClaim, "commit", eager)


@sabotage(Breach.UNSTABLE_KEY)
def a_new_idempotency_key_for_each_try():
    message = consume.Message
    yield patch.object(consume, "Message", lambda key, body, n: message(f"{key}-{n}", body, n))


@sabotage(Breach.DROPPED)
def one_key_for_every_update():
    of = OperationKey.of
    yield patch.object(
        OperationKey, "of", lambda name, value: of(name, "sub_1" if name == "resize" else value)
    )


@sabotage(Breach.LEAKED)
def error_messages_in_the_log():
    of = Failure.of
    yield patch.object(
        Failure, "of", lambda error, *rest: replace(of(error, *rest), error_class=repr(error))
    )


@sabotage(Breach.DROPPED)
def no_end_to_an_op():
    yield patch.object(Operation, "_end", lambda _: None)


@sabotage(Breach.DROPPED)
def a_swallowed_late_use_passes():
    yield patch.object(user_code, "failing_on_late_use", nullcontext)


@sabotage(Breach.DOUBLED)
def no_memory_of_operations():
    yield patch.object(Memory, "require_safe", lambda *_: None)
