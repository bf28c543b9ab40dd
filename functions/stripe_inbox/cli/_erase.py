"""`stripe-inbox erase`: remove the personal data of a customer, an owner or a payment.

An owner's name is what leads to their rows, ledgers and subscriptions. It is therefore removed
last, and only when no payload is left, so that a repeat finds whatever an earlier run did not do.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Annotated

import typer

from stripe_inbox._core.manifest import TRACKER, OperationOutline
from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.row import Kind, Row, as_filed
from stripe_inbox._inbox.search import could_be_id
from stripe_inbox._keys import KeyStore
from stripe_inbox._keys.deployed import open_deployed
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox._oncall.repair import Repairer, require_erasable
from stripe_inbox._oncall.stored_owners import (
    LedgerOwners,
    Mention,
    StoredOwners,
    SubscriptionOwners,
)
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._explain import other_ids
from stripe_inbox.cli._output import counted, paragraph, say
from stripe_inbox.cli._repair import Job, described
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import StripeInboxError

_OUT_OF_REACH = (
    "The reason for closing a payment that has no row. Erase it by the payment's id.",
    "Events that are not filed under this id and that nothing ties to it, such as a customer's "
    "own when you name an owner. Erase the customer too, unless another owner shares it.",
    "Backups: point-in-time recovery holds old rows for up to 35 days.",
    "The table's stream, which holds them for 24 hours.",
    "Ids, operation keys, results and amounts. They stay, so that nothing is granted again.",
    "Your own tables, and whatever a sender has passed on.",
    "Expired rows that DynamoDB has yet to delete, and events that arrive later.",
)
_NOT_YET = "A row is unfinished, and the next `erase` needs the owner to find it."


def erase(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="A customer, an owner, an object, an event or a message."
        ),
    ],
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Remove the payloads, owners and error messages of a person, a payment or an event.

    This covers all that `explain` shows, and the owner in ledgers and subscriptions that have
    ended. A subscription's id does not cover its invoices. Rows and keys stay, so nothing is
    granted again. If a row is still open or dead, or a database cannot be reached, the exit status
    is 1: run it again later to finish.
    """
    target, job = find_target(stack, inbox), Job("erase", "erased", dry_run)
    subject, kind = _identify(target, target.search.as_meant(subject))
    closed = ClosedPayments(target.runtime.control)
    with ExitStack() as connections:
        stores = _Stores(target, connections)
        rows = _find(target, stores, subject, kind)
        objects = [subject[:255], *(row.object_id for row in rows if row.object_id)]
        if not (rows or stores.found or stores.unreached or closed.reasons(objects)):
            raise StripeInboxError(f"There is nothing about {subject} in {target.label}.")
        job.left_out = {row.id: "Erased already." for row in rows if row.is_erased}
        job.plan((row for row in rows if not row.is_erased), require_erasable)
        ended = {each.id for each in stores.found if each.kept_because is None}
        if not dry_run and (job.planned or ended):
            options.confirm(_consequences(target, job, len(ended)), yes=yes)

        with job.reporting(as_json=as_json, out_of_reach=_OUT_OF_REACH, owner=stores.report):
            if kind == "owner" and not dry_run:
                _file_under(target, subject, rows)
            job.run(target, partial(Repairer.erase, keep_owner=True))
            if not dry_run:
                closed.erase(objects)
            if job.refused:
                stores.note(
                    [Mention(each.id, each.kept_because or _NOT_YET) for each in stores.found]
                )
            elif dry_run:
                stores.note(stores.found)
            else:
                stores.erase()
                for row in rows:
                    if row.kind is Kind.EVENT and (row.owner or kind == "owner"):
                        target.runtime.inbox.forget_owner(row.id)
    if not as_json:
        _print(stores, job)
    if stores.unreached:
        raise typer.Exit(1)
    job.exit()


@dataclass
class _Stores:
    """The stores of `billing`. One that cannot be reached is noted, and holds up nothing else."""

    target: Target
    connections: ExitStack
    found: list[Mention] = field(default_factory=list)
    unreached: dict[str, str] = field(default_factory=dict)  # operation -> why
    removed: list[str] = field(default_factory=list)  # payments and subscriptions
    kept: dict[str, str] = field(default_factory=dict)  # payment or subscription -> why
    _to_erase: list[tuple[str, StoredOwners]] = field(default_factory=list)

    @property
    def report(self) -> dict[str, object]:
        """For `--json`. It fills as the work goes on, so it is also right after an interruption."""
        return {"removed_from": self.removed, "kept_in": self.kept, "unreached": self.unreached}

    def search_ledgers(self, owner: str | None, payments: set[str]) -> None:
        manifest = self.target.manifest
        purchases = (manifest.operations[name] for name in manifest.grants)
        by_store = {(each.in_postgres, each.database_secret): each for each in purchases}
        for operation in by_store.values():
            self._search(operation, lambda store: LedgerOwners(store, owner, payments))
        if manifest.retired and (False, None) not in by_store:  # a retired `grants` leaves ledgers
            self._add(
                "retired", LedgerOwners(DynamoKeys(self.target.runtime.inbox), owner, payments)
            )

    def search_subscriptions(self, subject: str) -> None:
        if tracker := self.target.manifest.operations.get(TRACKER):
            self._search(tracker, lambda store: SubscriptionOwners(store, subject))

    def erase(self) -> None:
        for name, owners in self._to_erase:
            with self._reaching(name):
                self.note(owners.erase())

    def note(self, mentions: list[Mention]) -> None:
        self.kept |= {each.id: each.kept_because for each in mentions if each.kept_because}
        self.removed += sorted({each.id for each in mentions} - self.kept.keys())

    def _search(self, operation: OperationOutline, of: Callable[[KeyStore], StoredOwners]) -> None:
        runtime = self.target.runtime
        with self._reaching(operation.name):
            store = open_deployed(operation, runtime.inbox, runtime.secrets)
            self._add(operation.name, of(self.connections.enter_context(closing(store))))

    def _add(self, name: str, owners: StoredOwners) -> None:
        if mentions := owners.find():
            self.found += mentions
            self._to_erase.append((name, owners))

    @contextmanager
    def _reaching(self, name: str) -> Iterator[None]:
        try:
            yield
        except StripeInboxError as error:
            self.unreached[name] = str(error)


def _identify(target: Target, subject: str) -> tuple[str, str]:
    """The id that rows are filed under, and whether it is a row, customer, object or owner."""
    if not subject:
        raise StripeInboxError(f"There is nothing about an empty id in {target.label}.")
    if target.search.find(subject):
        return subject, "row"
    for each in chain([subject], other_ids(target, subject)):
        if kind := target.subjects.kind_of(each):
            return each, kind
    return subject, "owner"  # ledgers and subscriptions outlive their rows


def _find(target: Target, stores: _Stores, subject: str, kind: str) -> list[Row]:
    """The subject's rows. What the stores have of it goes into `stores`."""
    if kind == "owner":
        stores.search_ledgers(subject, {subject} if could_be_id(subject) else set())
        stores.search_subscriptions(subject)
        return target.subjects.everything(subject, [each.id for each in stores.found])
    rows = target.subjects.everything(subject)
    if kind != "row":
        events = (row for row in rows if row.kind is Kind.EVENT)
        payments = {each for row in events for each in (row.object_id, *row.related) if each}
        stores.search_ledgers(subject if kind == "customer" else None, payments)
        if kind == "customer" or subject.startswith("sub_"):
            stores.search_subscriptions(subject)
    return rows


def _file_under(target: Target, owner: str, rows: list[Row]) -> None:
    """File each of these events under the owner, so that a later `erase` can find it again.

    Some were found only through the payload of another event, which is about to be erased.
    """
    for row in rows:
        if row.kind is Kind.EVENT and row.owner != as_filed(owner):
            target.runtime.inbox.file(row.id, None, as_filed(owner), (), is_complete=False)


def _consequences(target: Target, job: Job, ended: int) -> str:
    what = [described(job.planned)] if job.planned else []
    what += [f"the owner of {counted(ended, 'ended purchase')}"] if ended else []
    return (
        f"This will erase {', and '.join(what)} in {target.label}. It cannot be undone, and an "
        "erased row can never be replayed."
    )


def _print(stores: _Stores, job: Job) -> None:
    if stores.removed:
        say()
        verb = "Would remove" if job.dry_run else "Removed"
        paragraph(f"{verb} the owner from what has ended: {', '.join(stores.removed)}.")
    if stores.kept:
        say()
        say("These keep their owner. Erase again when that changes:", "bold")
        for each, why in stores.kept.items():
            paragraph(f"{each}: {why}", "- ")
    if job.refused:
        say()
        paragraph(f"Rows keep their owner for now. {_NOT_YET}")
    for name, why in stores.unreached.items():
        say()
        paragraph(
            f"The owner stays in the store of {name}. {why} Then erase again.", style="bold red"
        )
    say()
    say("This does not reach:", "bold")
    for place in _OUT_OF_REACH:
        paragraph(place, "- ")
