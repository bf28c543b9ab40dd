"""Histories of purchases, upgrades, refunds and disputes, heard in part and in any order."""

import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from random import Random

import pytest

from tests.support.payments import ACACIA, BASIL, WORTH, Payments, bought
from tests.support.sizes import FULL

MEANT = {  # the events of which one is enough to give a payment its effect
    "invoice": {"invoice.paid", "invoice.payment_succeeded"},
    "checkout.session": {"checkout.session.completed"},
    "refund": {"refund.created", "refund.updated", "charge.refund.updated"},
    "dispute": {"charge.dispute.closed"},
}


@dataclass
class Sale:
    purchase: object
    owner: str
    worth: int
    reversals: dict = field(default_factory=dict)  # as each stands at the end

    @property
    def standing(self):
        return [each for each in self.reversals.values() if each["status"] in ("succeeded", "lost")]

    @property
    def held(self):
        paid = self.purchase.amount
        kept = max(0, paid - sum(each["amount"] for each in self.standing))
        return math.ceil(Fraction(self.worth * kept, paid))


def history(pay, random):
    """What happens, in order, and every event that Stripe sends of it."""
    sales, events = [], []
    for _ in range(random.randint(2, 3)):
        owner, price = random.choice(["ann", "bob"]), random.choice(list(WORTH))
        quantity, tax = random.randint(1, 3), random.choice([0, 190])
        line, options = bought(price, quantity), {"owner": owner, "extra": tax}
        if random.random() < 0.5:
            purchase = pay.checkout(line, invoice=random.random() < 0.5, **options)
        else:
            purchase = pay.subscribe(line, **options)
        sales.append(Sale(purchase, owner, WORTH[price] * quantity))
        if purchase.subscription and random.random() < 0.6:
            sales.append(Sale(pay.upgrade(purchase), owner, 750))
    for sale in sales:
        events += sale.purchase.events
        for _ in range(random.choice([0, 1, 1, 2])):
            amount = random.randint(1, sale.purchase.amount)
            if random.random() < 0.5:
                path = random.choice(
                    [["succeeded"], ["pending", "succeeded"], ["succeeded", "failed"]]
                )
                steps = [pay.refund(sale.purchase, amount, status=path[0])]
            else:
                path = ["needs_response", *random.choice([["lost"], ["won"], ["lost", "won"]])]
                steps = [pay.dispute(sale.purchase, amount)]
            steps += [pay.change(steps[0], status) for status in path[1:]]
            events += [event for step in steps for event in step.events]
            sale.reversals[steps[0].id] = steps[-1].object
    return sales, events


def took_effect(heard):
    ids = set()
    for event in heard:
        found = event["data"]["object"]
        holds = found["status"] in ("paid", "complete", "succeeded", "lost")
        is_meant = event["type"] in MEANT.get(found["object"], ())
        if holds and is_meant and found.get("mode") != "subscription":
            ids.add(found.get("invoice") or found["id"])
    return ids


@pytest.mark.parametrize("seed", range(12 if FULL else 1))
def test_verify_names_what_had_no_effect_and_backfill_mends_it(shop, seed):
    random = Random(seed)
    sales, events = history(Payments(shop.stripe, version=random.choice([BASIL, ACACIA])), random)
    loss = random.choice([0.2, 0.5, 0.8])
    heard = [event for event in events if random.random() > loss]
    late = random.sample(events, 3)
    heard += random.choices(heard, k=min(3, len(heard)))
    random.shuffle(heard)
    model = Counter()
    for sale in sales:
        model[sale.owner] += sale.held
    paid = {sale.purchase.id for sale in sales} | {r["id"] for s in sales for r in s.standing}

    for event in heard:
        shop.deliver(event)
    objects = [event["data"]["object"] for event in heard]
    undone = {each["id"] for each in objects if each["status"] in ("failed", "won")}
    still_taken = took_effect(heard) - paid - undone  # its failure or its win was never heard
    named = {each["id"]: each["state"] for each in shop.verify()["payments"]}
    assert named.keys() == (paid - took_effect(heard)) | still_taken
    assert {id for id, state in named.items() if state == "wrong"} == still_taken

    shop.backfill("credits")
    assert Counter(shop.balances()) == model
    assert shop.states() == dict.fromkeys(paid, "done")

    for event in late:
        shop.deliver(event)
    shop.backfill("credits")
    assert Counter(shop.balances()) == model
