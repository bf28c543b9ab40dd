"""The rules for money: from a payment's ledger, the share of each line that its owner keeps.

This is the only code that works out an amount. It does no I/O, and counts in exact fractions until
the one rounding at the end. "What a payment holds", in the billing guide, states the same rules.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from stripe_inbox._payments.ledger import (
    CreditNote,
    CrossEntry,
    Ledger,
    LedgerLine,
    Purchase,
    Reversal,
    UnusedTime,
    Valued,
)
from stripe_inbox._payments.months import Month, months_of

_NONE, _ALL = Fraction(0), Fraction(1)


class LinePart(NamedTuple):
    """What one lot stands for: a line, or one month of it. Only an allowance has dates."""

    line: str
    product: str | None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True)
class Shares:
    """What the rules make of one ledger: the credits that are left, and the money returned."""

    parts: Mapping[LinePart, Fraction] = field(default_factory=dict)
    """The credits that each part of each line still holds."""
    returned: Fraction = _NONE
    """The money that went back, each sum counted once."""
    cross_entries: Mapping[str, CrossEntry] = field(default_factory=dict)
    """What the ledger of each linked payment must be told, by that payment's id."""

    @property
    def held(self) -> int:
        """What the owner should hold. Rounding favours the customer."""
        return math.ceil(sum(self.parts.values()))

    @property
    def lines(self) -> dict[str, Fraction]:
        """The credits that each line still holds, by its id."""
        lines: dict[str, Fraction] = defaultdict(Fraction)
        for part, credits in self.parts.items():
            lines[part.line] += credits
        return dict(lines)

    @property
    def lots(self) -> dict[LinePart, int]:
        """The parts that hold something, in whole credits that add up to `held`.

        Each is rounded down, and then the first that had a fraction are rounded up instead. So a
        part that is whole never gains or loses by the rounding of another.
        """
        lots = {part: math.floor(credits) for part, credits in self.parts.items()}
        with_fraction = [part for part in lots if lots[part] != self.parts[part]]
        for part in with_fraction[: self.held - sum(lots.values())]:
            lots[part] += 1
        return {part: credits for part, credits in lots.items() if credits}

    @property
    def dated(self) -> dict[tuple[int, int], int]:
        """The credits that expire, by when they start and end."""
        dated: dict[tuple[int, int], int] = defaultdict(int)
        for part, credits in self.lots.items():
            if part.start and part.end:
                dated[part.start, part.end] += credits
        return dict(dated)


def shares_of(payment: str, ledger: Ledger) -> Shares:
    """Apply the rules to the ledger of the payment with this id."""
    if ledger.purchase is None:  # whatever else it has waits for the payment to be paid
        return Shares(cross_entries=_tell_of_shared_refunds(payment, ledger, {}))
    return _Reckoning(payment, ledger, ledger.purchase).shares()


class _Reckoning:
    """One pass through the rules, in the order in which `shares` calls them."""

    def __init__(self, payment: str, ledger: Ledger, purchase: Purchase) -> None:
        self.payment, self.ledger, self.purchase = payment, ledger, purchase
        self.lines = {line.id: line for line in purchase.lines}
        self.bought = [line for line in purchase.lines if line.is_bought]
        self.kept = dict.fromkeys(self.lines, _ALL)  # the share of each line
        # By line: each proration that took time from it, and the share of the line that it took.
        self.time_taken: dict[str, list[tuple[UnusedTime, Fraction]]] = defaultdict(list)
        self.price_left = Fraction(purchase.price)
        self.returned = _NONE
        self.other_money = _NONE  # went back without naming a line
        self.on_balance = _NONE  # put there by prorations, and not yet matched with a refund
        self.credited: set[str] = set()  # the lines that prorations took from
        self.moved_to: dict[str, Fraction] = {}  # by prorations, to each later invoice
        self.taken_over: dict[str, list[str]] = defaultdict(list)
        self.excess = _NONE  # went back, beyond what this payment's lines had left

    def shares(self) -> Shares:
        self._take_unused_time()
        self._take_money_that_went_back()
        self._net_own_prorations()
        self._stop_at_zero()
        self._spread_other_money()
        unused_time = self._own_unused_time()
        self._lose_what_is_unfunded(unused_time)
        return Shares(self._credits(), self.returned, self._cross_entries(unused_time))

    def _take_unused_time(self) -> None:
        """Take from each line the part of its period that a later invoice's proration gave back."""
        for other, entry in self.ledger.cross_entries.items():
            for unused in entry.unused_time:
                self.on_balance += unused.to_balance
                if self._take(unused):
                    self.credited.update(unused.credited_lines)
                    self.price_left -= unused.to_balance + unused.moved
                    self.moved_to[other] = self.moved_to.get(other, _NONE) + unused.moved
                    self.taken_over[other].append(unused.line)

    def _take(self, unused: UnusedTime) -> bool:
        """Take this proration from the lines that it names. False if none of them is here."""
        lines = [self.lines[each] for each in unused.credited_lines if each in self.lines]
        for line in lines:
            share = _share_covered(line, unused, lines) * unused.standing
            self.kept[line.id] -= share
            if unused.start and unused.end:
                self.time_taken[line.id].append((unused, share))
        return bool(lines)

    def _take_money_that_went_back(self) -> None:
        purchase, overpaid = self.purchase, Fraction(self.ledger.overpaid)
        self.returned = self.other_money = Fraction(purchase.uncaptured)
        release = _refund_of_the_hold(self.ledger, purchase)
        for object_id, each in self.ledger.standing.items():
            if isinstance(each, CreditNote):
                self._take_credit_note(each)
            elif object_id != release:
                money = _own_part(self.payment, self.ledger, object_id, each)
                spare = min(money, overpaid)  # an overpayment bought nothing
                overpaid, money = overpaid - spare, money - spare
                self.returned += money
                self.other_money += money - self._match_with_balance(money)

    def _take_credit_note(self, note: CreditNote) -> None:
        reversals = self.ledger.reversals
        failed = sum(
            n for id, n in note.refunds.items() if id in reversals and reversals[id].is_undone
        )
        standing = max(_NONE, _ALL - _ratio(failed, note.total))
        named = self._shares_named_by(note)
        costs = {id: share * self.lines[id].cost for id, share in named.items()}
        total = for_lines = note.total * standing
        if note.has_custom_lines or not named:
            for_lines = min(total, sum(costs.values(), _NONE) * standing)
        self.returned += total

        # What it refunds may be the money that a proration put on the balance, for the same lines.
        refunded, other = Fraction(sum(note.refunds.values()) - failed), total - for_lines
        matched_other = self._match_with_balance(min(refunded, other))
        credited = sum(cost for id, cost in costs.items() if id in self.credited)
        for_credited = for_lines * _ratio(credited, sum(costs.values()))
        matched = self._match_with_balance(min(refunded - matched_other, for_credited))
        self.other_money += other - matched_other
        self.price_left -= for_lines - matched
        for id, share in named.items():
            is_same_money = _ratio(matched, for_credited) if id in self.credited else _NONE
            self.kept[id] -= share * standing * (_ALL - is_same_money)

    def _shares_named_by(self, note: CreditNote) -> dict[str, Fraction]:
        """The share of each line that the credit note credits, by the line's id.

        A session's lines have other ids than those of its invoice, so they are matched by price.
        """
        shares: dict[str, Fraction] = defaultdict(Fraction)
        for id, amount in note.lines.items():
            if id in self.lines:
                lines = [self.lines[id]]
            else:
                lines = [x for x in self.bought if x.price and x.price == note.prices.get(id)]
            for line in lines:
                shares[line.id] += _ratio(amount, sum(each.amount for each in lines))
        return shares

    def _match_with_balance(self, money: Fraction) -> Fraction:
        """How much of a refund only pays out what a proration put on the customer's balance."""
        matched = max(_NONE, min(money, self.on_balance))
        self.on_balance -= matched
        return matched

    def _net_own_prorations(self) -> None:
        for line in self.purchase.lines:
            if line.credited_payment == self.payment:
                self._take(self._unused_time(line, _NONE))

    def _stop_at_zero(self) -> None:
        """Stop any line from losing more than all of itself, and count the rest as `excess`.

        That money had moved to another invoice, whose lines lose it instead.
        """
        for line in self.purchase.lines:
            if self.kept[line.id] < 0:
                beyond = -self.kept[line.id] * max(_NONE, line.cost)
                self.excess += beyond
                self.price_left += beyond
                self.kept[line.id] = _NONE

    def _spread_other_money(self) -> None:
        """Take the money that named no line from every line, negative ones too.

        Each line loses the share that this money is of the price that remains.
        """
        taken = max(_NONE, min(self.other_money, self.price_left))
        self.excess += self.other_money - taken
        self._reduce(self.purchase.lines, _ratio(taken, self.price_left))
        self.price_left -= taken

    def _lose_what_is_unfunded(self, unused_time: Mapping[str, list[UnusedTime]]) -> None:
        """Take from these lines the share that an earlier payment paid for, if it was refunded."""
        unfunded = sum((each.unfunded for each in self.ledger.cross_entries.values()), _NONE)
        # What the bought lines still cost. It is counted from the price, because their shares are
        # rounded to a cent, and that cent would keep a credit when all the money has gone back.
        deducted = sum(
            -line.cost * self.kept[line.id]
            for line in self.purchase.lines
            if not line.is_bought and line.credited_payment != self.payment
        )
        left = max(_NONE, self.price_left + deducted)
        self.excess += max(_NONE, unfunded - left)
        self._reduce(self.bought, min(_ALL, _ratio(unfunded, left)))

        # After a change of coupon, a proration can give back more than its line cost. That must
        # not leave credits with a customer who has had all their money back.
        moved_here = sum(each.moved for many in unused_time.values() for each in many)
        funds = max(0, self.purchase.price) + moved_here
        if (self.moved_to or unfunded) and 0 < funds <= self.returned + unfunded:
            self._reduce(self.bought, _ALL)
            self.excess = sum(self.moved_to.values(), _NONE)

    def _reduce(self, lines: Iterable[LedgerLine], share: Fraction) -> None:
        for line in lines:
            self.kept[line.id] *= _ALL - share

    def _own_unused_time(self) -> dict[str, list[UnusedTime]]:
        """This payment's prorations of other payments, by the payment that each credits."""
        lines = self.purchase.lines
        outward = [line for line in lines if line.credited_payment != self.payment]
        given_back = sum(line.cost for line in outward if line.cost < 0)
        to_balance = min(_ALL, _ratio(min(_NONE, sum(line.cost for line in lines)), given_back))
        found = defaultdict(list)
        for line in outward:
            if line.credited_payment:
                found[line.credited_payment].append(self._unused_time(line, to_balance))
        return found

    def _unused_time(self, line: LedgerLine, to_balance: Fraction) -> UnusedTime:
        standing = max(_NONE, self.kept[line.id])
        money = -line.cost * standing
        return UnusedTime(
            line.id,
            line.credited_lines,
            line.start,
            line.end,
            -line.amount,
            standing,
            money * to_balance,
            money * (_ALL - to_balance),
        )

    def _credits(self) -> dict[LinePart, Fraction]:
        elsewhere = {id for each in self.ledger.cross_entries.values() for id in each.taken_over}
        parts = {}
        for id, line in self.lines.items():
            credits = line.worth * self.kept[id]
            if self.purchase.valued is Valued.BY_0_2_0:  # under its rules, no refund ever granted
                parts[LinePart(id, None)] = min(line.worth, credits)
            elif id in elsewhere:
                parts[LinePart(id, line.product)] = _NONE
            elif line.billing_day and line.start and line.end:
                parts |= self._by_month(line, months_of(line.start, line.end, line.billing_day))
            else:
                dates = (line.start, line.end) if line.is_dated else (None, None)
                parts[LinePart(id, line.product, *dates)] = credits
        return parts

    def _by_month(self, line: LedgerLine, months: list[Month]) -> dict[LinePart, Fraction]:
        """Split a line's credits by month, less the months that prorations cover.

        Money that went back then takes the latest months that are left.

        Months differ in length and not in worth, so a proration's share of the line's money is not
        quite its share of the credits. Money that went back takes its share of what they left.
        """
        taken = self.time_taken[line.id]
        a_month = line.worth / sum(month.share for month in months)
        left = {}
        for month in months:
            unused = sum(_overlap(month.start, month.end, x) * x.standing for x, _ in taken)
            left[month] = month.share * max(_NONE, _ALL - unused)
        after_prorations = max(_NONE, _ALL - sum(share for _, share in taken))
        to_keep = sum(left.values()) * _ratio(self.kept[line.id], after_prorations)
        parts = {}
        for month, share in left.items():
            kept = min(share, to_keep)
            parts[LinePart(line.id, line.product, month.start, month.end)] = a_month * kept
            to_keep -= kept
        return parts

    def _cross_entries(self, unused_time: Mapping[str, list[UnusedTime]]) -> dict[str, CrossEntry]:
        entries = {other: CrossEntry(tuple(each)) for other, each in unused_time.items()}
        unfunded = min(_ALL, _ratio(self.excess, sum(self.moved_to.values())))
        for other, lines in self.taken_over.items():
            entries[other] = entries.get(other, CrossEntry())._replace(
                taken_over=tuple(lines), unfunded=self.moved_to[other] * unfunded
            )
        return _tell_of_shared_refunds(self.payment, self.ledger, entries)


def _share_covered(line: LedgerLine, unused: UnusedTime, all_named: list[LedgerLine]) -> Fraction:
    """The part of the line's period that the proration covers, to the nearest cent of the line."""
    if not (line.start and line.end and unused.start and unused.end and line.start < line.end):
        return _ratio(unused.amount, sum(each.amount for each in all_named))
    share = _overlap(line.start, line.end, unused)
    return Fraction(round(share * line.amount), line.amount) if line.amount else share


def _overlap(start: int, end: int, unused: UnusedTime) -> Fraction:
    """The share of this span of time that the proration covers."""
    seconds = min(end, unused.end or 0) - max(start, unused.start or 0)
    return Fraction(max(0, seconds), end - start)


def _refund_of_the_hold(ledger: Ledger, purchase: Purchase) -> str | None:
    """The id of the Refund that only reports the uncaptured part of a hold, if there is one.

    Before basil, Stripe made such a Refund, and the same money must not count twice.
    """
    for object_id, each in ledger.standing.items():
        is_its_size = isinstance(each, Reversal) and each.amount == purchase.uncaptured
        if is_its_size and each.created <= purchase.hold_refunded_until:
            return object_id
    return None


def _own_part(payment: str, ledger: Ledger, object_id: str, reversal: Reversal) -> Fraction:
    """How much of a refund or a dispute is this payment's, and is not counted by a credit note."""
    noted = {other: entry.noted_refunds for other, entry in ledger.cross_entries.items()}
    noted[payment] = _noted_refunds(ledger)
    money = Fraction(
        max(0, reversal.amount - sum(each.get(object_id, 0) for each in noted.values()))
    )
    if not reversal.invoices:
        return money
    # Of each invoice's part in the payment intent, only what no credit note has refunded is left.
    alike = [
        id
        for id, each in ledger.reversals.items()
        if each.invoices == reversal.invoices and not each.is_undone
    ]
    left = {
        invoice: max(0, paid - sum(noted.get(invoice, {}).get(id, 0) for id in alike))
        for invoice, paid in reversal.invoices.items()
    }
    return money * _ratio(left.get(payment, 0), sum(left.values()))


def _noted_refunds(ledger: Ledger) -> dict[str, int]:
    """How much of each refund the ledger's credit notes count."""
    noted: dict[str, int] = defaultdict(int)
    for note in (each for each in ledger.credit_notes.values() if not each.is_void):
        for refund, amount in note.refunds.items():
            noted[refund] += amount
    return noted


def _tell_of_shared_refunds(
    payment: str, ledger: Ledger, entries: dict[str, CrossEntry]
) -> dict[str, CrossEntry]:
    """Add to `entries` how much of each shared refund this ledger's credit notes count.

    Where one payment intent paid several invoices, a refund of it is in each one's ledger.
    """
    for refund, amount in _noted_refunds(ledger).items():
        invoices = ledger.reversals[refund].invoices if refund in ledger.reversals else {}
        for other in invoices.keys() - {payment}:
            entry = entries.get(other, CrossEntry())
            entries[other] = entry._replace(noted_refunds={**entry.noted_refunds, refund: amount})
    return entries


def _ratio(part: Fraction | int, whole: Fraction | int) -> Fraction:
    return Fraction(part) / whole if whole else _NONE
