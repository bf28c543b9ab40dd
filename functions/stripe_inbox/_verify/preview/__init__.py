"""What the rules of a `grants` make of Stripe's history, and where the user's records differ.

`account_copy` lists Stripe's objects into a temporary database. `rehearsal` runs the consumer's own
bookkeeping over them, with the user's function left out. `records` reads what was really granted,
and `comparison` gives each payment its state.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache

from stripe_inbox._app.app import App
from stripe_inbox._clients.stripe import Pages
from stripe_inbox._clients.stripe_read_only import only_reading_stripe
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._verify.preview.account_copy import AccountCopy
from stripe_inbox._verify.preview.comparison import Previewed, compared, unpaid
from stripe_inbox._verify.preview.records import FileRecords, Grant, InboxRecords, Records
from stripe_inbox._verify.preview.rehearsal import Rehearsal, Rules


def preview(
    app: App,
    pages: Pages,
    take: Callable[[Previewed], None],
    *,
    span: Span,
    operation: str | None = None,
    against: Iterable[Grant] | Books | None = None,
    advance: Callable[[str, float], None] = lambda stage, share: None,
) -> None:
    """Give `take` each payment of the span, oldest first, and then what only the records have.

    `advance` is told what is going on, and the share of that stage that is done.
    """
    rules = Rules.of(app, operation)
    # An unnamed database spills to a file that is deleted with it. The user's code may be async,
    # and then reads it from another thread.
    database = sqlite3.connect("", check_same_thread=False)
    with closing(database), only_reading_stripe(pages.clock):
        account = AccountCopy(database, pages)
        records: Records | None = None
        if isinstance(against, Books):
            records = InboxRecords(against, rules.name, is_whole=span == Span(reach=span.reach))
        elif against is not None:
            records = FileRecords(database, account, against)  # a bad file is refused at once
        # A file has no dates, so only the whole history tells an older payment from an unknown id.
        since = EPOCH if isinstance(records, FileRecords) else span.since
        account.fill(rules.facts, since, span.reach, advance)
        deployed = cache(records.state) if isinstance(records, InboxRecords) else lambda name: None
        rehearsal = Rehearsal(database, account, rules, span, deployed)
        rehearsal.run(advance, records.is_anothers if records else lambda payment, at: False)
        for each in _with_states(rehearsal, records):
            take(each)


def _with_states(rehearsal: Rehearsal, records: Records | None) -> Iterator[Previewed]:
    for batch in rehearsal.payments():
        if records is None:
            yield from batch
        else:
            found = records.of([each.id for each in batch])
            yield from (compared(each, found.get(each.id)) for each in batch)
    if records:
        yield from (unpaid(*each) for each in records.without(rehearsal.knows))
