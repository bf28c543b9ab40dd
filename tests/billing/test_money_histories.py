"""Random histories of a subscription leave the credits that an independent model expects."""

from itertools import accumulate, chain
from math import ceil
from pprint import pformat
from random import Random

import pytest

from stripe_inbox import billing, testing
from tests.billing.bench import Bench
from tests.billing.random_histories import PLANS, WORTH, History
from tests.support.sizes import FULL

SEEDS = range(600 if FULL else 60)
# The same worths, of which some expire. The model's sums must hold for those too.
DATED = WORTH | {id: billing.Allowance(WORTH[id]) for id in ("price_pro", "price_seats")}
MONTHLY = DATED | {id: billing.Allowance(WORTH[id], every="month") for id in PLANS[1:]}


def outcomes(fake, history, seed, worth=DATED):
    """The changes when events arrive as they happen, and then twice shuffled, with repeats."""
    bench, random = Bench(fake, billing.by_price(worth)), Random(seed)
    delivered = []

    def deliver_news():
        news = history.stripe.events[len(delivered) :]
        delivered.extend(news)
        bench.deliver(*news)

    history.stripe.before_step = deliver_news
    events = history.play()
    deliver_news()
    yield bench
    for _ in range(2):
        bench.forget()
        repeats = random.choices(events, k=len(events) // 4)
        arriving = [*events, *repeats, *map(testing.twin, repeats)]
        bench.deliver(*random.sample(arriving, len(arriving)))
        yield bench


@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_leaves_what_the_model_expects(fake, seed):
    history, seen = History(fake, seed), []
    for bench in outcomes(fake, history, seed):
        lines = [bench.lines(purchase.id) for purchase, _ in history.invoices]
        assert [ceil(sum(each)) for each in lines] == history.expected(), pformat(history.story)
        assert sum(bench.held().values()) == sum(history.expected())
        assert min(chain(*lines), default=0) >= 0
        assert min(accumulate(change.amount for change in bench.changes), default=0) >= 0
        seen.append((lines, bench.lots()))
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_customer_who_got_everything_back_holds_nothing(fake, seed):
    history = History(fake, seed, everything_back=True)
    for bench in outcomes(fake, history, seed):
        assert bench.held() == bench.lots() == {}, pformat(history.story)
    assert not any(history.expected()), pformat(history.story)


@pytest.mark.parametrize("everything_back", [False, True])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_the_months_of_a_yearly_plan_end_the_same_in_any_order(fake, seed, everything_back):
    history = History(fake, seed, everything_back=everything_back)
    history.stripe.bill_yearly()
    first, *others = (bench.lots() for bench in outcomes(fake, history, seed, MONTHLY))
    assert others == [first, first], pformat(history.story)
    assert not (everything_back and first), pformat(history.story)
