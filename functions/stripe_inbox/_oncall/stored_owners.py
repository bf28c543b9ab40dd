"""The owners that `billing` keeps for ever, in ledgers and in the tracker's tables.

An owner is removed only from what has ended: a ledger that holds no credits, or a subscription
that is over. Whatever still runs needs its owner for its next event.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from stripe_inbox._keys import KeyStore, StoredState
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, StoredLedgers, state_name
from stripe_inbox._payments.shares import shares_of
from stripe_inbox.billing._history import ENDED, History
from stripe_inbox.billing._holdings import HOLDINGS, Holdings
from stripe_inbox.errors import KeyBusyError, StaleReadError

_Result = TypeVar("_Result")

_TRIES = 3  # of a change that a consumer gets in the way of
_SEARCHED = 100  # characters of an owner, by which the store narrows its search


@dataclass(frozen=True)
class Mention:
    """A payment or a subscription whose stored state names an owner."""

    id: str
    kept_because: str | None = None  # None if it has ended, so that the owner can go


class StoredOwners(Protocol):
    def find(self) -> list[Mention]: ...

    def erase(self) -> list[Mention]:
        """Remove the owner from what has ended. Returns each mention as it was when changed."""


@dataclass(frozen=True)
class LedgerOwners:
    """The ledgers of `owner`, and those of `payments`, whoever owns them."""

    store: KeyStore
    owner: str | None
    payments: Collection[str]

    def find(self) -> list[Mention]:
        return [
            _mention_of(payment, ledger)
            for payment, text in self._candidates()
            for ledger in self._meant(payment, StoredLedgers.load(text))
        ]

    def erase(self) -> list[Mention]:
        payments = dict.fromkeys(each.id for each in self.find())
        changes = (partial(self._erase, payment) for payment in payments)
        return [each for change in changes for each in _change(self.store, change)]

    def _erase(self, payment: str, state: StoredState) -> list[Mention]:
        stored = StoredLedgers.load(state.read_state(state_name(payment), LEDGER_FORMAT))
        as_read, mentions = stored.dump(), []
        for ledger in self._meant(payment, stored):
            mentions.append(_mention_of(payment, ledger))
            if mentions[-1].kept_because is None:
                ledger.erase_owner()
        if stored.dump() != as_read:
            state.write_state(state_name(payment), stored.dump(), LEDGER_FORMAT)
        return mentions

    def _candidates(self) -> list[tuple[str, str]]:
        prefix = state_name("")
        found = self.store.states([*map(state_name, self.payments)], LEDGER_FORMAT)
        if self.owner:  # by a search, since a ledger outlives its rows and has no index
            found.update(self.store.search_states(prefix, _as_stored(self.owner), LEDGER_FORMAT))
        return sorted((name.removeprefix(prefix), text) for name, text in found.items())

    def _meant(self, payment: str, stored: StoredLedgers) -> list[Ledger]:
        return [
            ledger
            for ledger in stored.by_name.values()
            if ledger.purchase and ledger.purchase.owner is not None
            if payment in self.payments or str(ledger.purchase.owner) == self.owner
        ]


def _mention_of(payment: str, ledger: Ledger) -> Mention:
    shares = shares_of(payment, ledger)
    if shares.held:
        return Mention(payment, f"Its ledger still holds {shares.held:,} credits.")
    if shares.lots:  # a refund would still move each of them
        return Mention(payment, "Its ledger still holds lots, which add up to 0 credits.")
    return Mention(payment)


@dataclass(frozen=True)
class SubscriptionOwners:
    """The tracked subscriptions of `subject`: an owner, a customer, or one subscription."""

    store: KeyStore
    subject: str

    def find(self) -> list[Mention]:
        return [mention for _, mentions in self._by_customer() for mention in mentions]

    def erase(self) -> list[Mention]:
        """Remove the owner from each subscription that has ended, one transaction at a time.

        The stored states are changed last, since a repeat after a failure searches those.
        """
        found = []
        for customer, mentions in self._by_customer():
            found += mentions
            # Stripe never revives a subscription, so what had ended when it was read still has.
            if not (ended := {each.id for each in mentions if each.kept_because is None}):
                continue
            steps = [
                partial(self._erase_row, customer, product, ended)
                for product in self.store.subscribed_products(customer)
            ]
            steps.append(partial(self._erase_holdings, customer, ended))
            steps += [partial(self._erase_history, customer, each) for each in sorted(ended)]
            for step in steps:
                _change(self.store, step)
        return found

    def _by_customer(self) -> Iterator[tuple[str, list[Mention]]]:
        states = self.store.search_subscriptions(_as_stored(self.subject))
        for customer, by_name in sorted(states.items()):
            is_over: dict[str, bool] = {}
            for holding in Holdings.load(by_name.pop(HOLDINGS, "[]")).entries:
                if self._means(customer, holding.subscription, holding.owner):
                    has_ended = is_over.get(holding.subscription, True) and holding.status in ENDED
                    is_over[holding.subscription] = has_ended
            for subscription, text in by_name.items():
                history = History.load(text)
                if self._means(customer, subscription, history.owner):
                    is_over[subscription] = history.state.status in ENDED
            mentions = [
                Mention(subscription, None if has_ended else "The subscription has not ended.")
                for subscription, has_ended in sorted(is_over.items())
            ]
            yield customer, mentions

    def _means(self, customer: str, subscription: str, owner: object) -> bool:
        """Whether this subscription is the subject's, and has an owner to erase.

        An owner that is only the customer's id stays, because the rows are keyed on that.
        """
        return owner not in (None, customer) and self.subject in (
            customer,
            subscription,
            str(owner),
        )

    def _erase_row(self, customer: str, product: str, ended: set[str], state: StoredState) -> None:
        kept = state.subscriptions(customer)
        kept.read_state(HOLDINGS)  # whoever writes a row must hold this
        row = kept.read_row(product)
        if row is None or row["subscription"] not in ended:
            return
        if self._means(customer, row["subscription"], row.get("owner")):
            kept.clear_owner(product)

    def _erase_holdings(self, customer: str, ended: set[str], state: StoredState) -> None:
        kept = state.subscriptions(customer)
        before = Holdings.load(kept.read_state(HOLDINGS) or "[]")
        after = Holdings(
            tuple(
                each._replace(owner=None)
                if each.subscription in ended
                and self._means(customer, each.subscription, each.owner)
                else each
                for each in before.entries
            )
        )
        if after != before:
            kept.write_state(HOLDINGS, after.dump())
            kept.index_owners(before.owners(), after.owners())

    def _erase_history(self, customer: str, subscription: str, state: StoredState) -> None:
        kept = state.subscriptions(customer)
        if text := kept.read_state(subscription):
            history = History.load(text)
            if self._means(customer, subscription, history.owner):
                kept.write_state(subscription, replace(history, ownership=None).dump())


def _as_stored(owner: str) -> str:
    """The start of an owner, as it stands in JSON."""
    return json.dumps(owner[:_SEARCHED])[1:-1]


def _change(store: KeyStore, change: Callable[[StoredState], _Result]) -> _Result:
    for _ in range(_TRIES - 1):
        with suppress(KeyBusyError, StaleReadError):
            return store.change_state(change)
    return store.change_state(change)
