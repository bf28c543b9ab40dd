"""What mends a finding: commands that cannot grant twice or, where there are none, the steps."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from stripe_inbox._core.facts import PAYMENT_SUCCEEDED, SUBSCRIPTION
from stripe_inbox._reconciler.events import STRIPE_LISTS
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.duties import takes
from stripe_inbox._reconciler.payments.payment import Effect, Finding, PaymentState
from stripe_inbox._reconciler.payments.scope import UNDOINGS, to_run

Spell = Callable[..., str]
"""Turns a command's arguments into the line that a person would type."""


def spelled(*words: str) -> str:
    return shlex.join(("stripe-inbox", *words))


def remedies(books: Books, finding: Finding) -> list[Sequence[str]]:
    """The arguments of each command that would mend it."""
    commands: list[Sequence[str]] = []
    for effect in _undone(finding):
        if effect.steps or effect.is_key_gone or _may_be_done(books, finding, effect):
            continue
        if effect.state is not PaymentState.FAILED and _can_backfill(books, effect):
            commands.append(_backfill(books, finding, effect))
        elif not _only_by_hand(books, finding, effect):
            commands.append(("replay", effect.event_id) if effect.event_id else ("reconcile",))
    return list(dict.fromkeys(commands))


def steps(books: Books, finding: Finding, spell: Spell = spelled) -> list[str]:
    """What a person must do or decide, before the commands or in their place."""
    if not finding.needs_a_person:
        return []
    if not finding.effects:
        is_bare = finding.payment.fact is PAYMENT_SUCCEEDED and books.app.grants
        add = "Give the grants intents=True" if is_bare else "Add an operation for it"
        return [
            f"{add}, deploy, and verify again. If such payments are not this app's business, "
            f'say so: app.ignore(billing.{finding.payment.fact.name}(), "why").'
        ]
    found = []
    for effect in _undone(finding):
        operation = books.app.operations[effect.operation]
        if effect.steps:
            found.append(effect.steps)
        elif effect.is_key_gone:
            found += _after_a_restore(books, finding, effect, spell)
        elif _may_be_done(books, finding, effect):
            found.append(
                f"{operation.name} may have done this under other keys. Import its key if it did. "
                "If not, backfill it with --before-cut-over once the operation is not held."
            )
        elif not takes(operation, finding.payment):
            found.append(
                f"The trigger of {operation.name} leaves it out. Widen that and deploy first, or "
                "use app.ignore for such payments."
            )
        elif _only_by_hand(books, finding, effect):
            importing = spell("keys", "import", "--operation", operation.name, "FILE")
            found.append(
                f"No event can run {operation.name} for it any more. If that is still owed, do it "
                f"by hand. Then put {effect.object_id} in a file: {importing}"
            )
        elif effect.state is PaymentState.UNEXPLAINED and not effect.is_anothers:
            found.append(
                f"Mend {operation.public_name} and deploy first. If it passes this over on "
                "purpose, have it raise Skip."
            )
        elif effect.state is PaymentState.FAILED:
            found.append(f"Mend the cause first: {spell('explain', str(effect.event_id))}")
    return list(dict.fromkeys(found))


def _after_a_restore(books: Books, finding: Finding, effect: Effect, spell: Spell) -> list[str]:
    """The steps for a payment whose key a restore has lost.

    Only a person knows whether the data went with the key, so both cases are given.
    """
    name = books.app.operations[effect.operation].public_name
    importing = spell("keys", "import", "--operation", name, "FILE")
    again = (
        f"run it again: {spell(*_backfill(books, finding, effect))}"
        if _can_backfill(books, effect)
        else "write it by hand, and then import the key as below."
    )
    stayed = (
        "take back by hand the credits that it returned, and then run the same."
        if finding.payment.fact in UNDOINGS  # no key can tell a ledger that money has come back
        else f"put its key in a file: {importing}"
    )
    return [f"If what {name} wrote is gone too, {again}", f"If that stayed, {stayed}"]


def _undone(finding: Finding) -> Iterator[Effect]:
    for effect in finding.effects if finding.needs_a_person else ():
        if not effect.state.is_settled and effect.state is not PaymentState.PENDING:
            yield effect


def _may_be_done(books: Books, finding: Finding, effect: Effect) -> bool:
    if effect.state is PaymentState.FAILED:
        return effect.operation in books.held
    return books.may_have_other_keys(effect.operation, finding.payment.at)


def _only_by_hand(books: Books, finding: Finding, effect: Effect) -> bool:
    """Whether an operation that backfill cannot run has no event left that would run it."""
    if effect.state is PaymentState.FAILED or _can_backfill(books, effect):
        return False
    if effect.event_id:
        return effect.replay_is_void
    return finding.payment.at < max(books.cut_over, books.now() - STRIPE_LISTS)


def _can_backfill(books: Books, effect: Effect) -> bool:
    return any(o.name == effect.operation for found in to_run(books.app).values() for o in found)


def _backfill(books: Books, finding: Finding, effect: Effect) -> Sequence[str]:
    name, payment = books.app.operations[effect.operation].public_name, finding.payment
    is_earlier = payment.at < books.cut_over and payment.fact is not SUBSCRIPTION
    return ("backfill", "--operation", name, effect.object_id, *["--before-cut-over"] * is_earlier)
