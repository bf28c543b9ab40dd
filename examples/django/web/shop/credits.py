"""A user's credits: the balance, spending, and the changes that payments bring.

Every write holds a lock on the user's row, so requests and webhooks take turns for each user.
"""

from collections.abc import Sequence

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import BigIntegerField, Case, F, Sum, When
from django.db.models.functions import Greatest
from django.utils import timezone

from shop.models import Lot, usable_at
from stripe_inbox import billing

_DEBT = Greatest(F("spent") - Greatest("granted", 0), 0)  # `Lot.debt`, in SQL


class NotEnoughCreditsError(Exception):
    """Nothing was spent."""


def balance(user_id, at=None) -> int:
    """What is left in the usable lots, less every debt. A debt outlives its lot."""
    counts_for = Case(
        When(usable_at(at or timezone.now()), then=F("granted") - F("spent")),
        default=-_DEBT,
        output_field=BigIntegerField(),
    )
    return Lot.objects.filter(user_id=user_id).aggregate(sum=Sum(counts_for, default=0))["sum"]


@transaction.atomic
def spend(user_id, amount: int) -> None:
    """Pay any debt and then `amount`, from the lots that expire soonest."""
    if type(amount) is not int or amount <= 0:
        raise ValueError(f"Spend a whole number of credits above zero, not {amount!r}.")
    _lock(user_id)
    now = timezone.now()
    if balance(user_id, now) < amount:
        raise NotEnoughCreditsError
    lots = Lot.objects.filter(user_id=user_id).order_by(F("expires_at").asc(nulls_last=True), "id")
    usable = list(lots.filter(usable_at(now), granted__gt=F("spent")))
    _pay_debts(lots.filter(spent__gt=F("granted")), usable)
    _take(amount, usable)


@transaction.atomic
def apply(user_id, changes: Sequence[billing.Lot]) -> None:
    """Add what a payment brought, or take away what went back, whether or not it was spent."""
    _lock(user_id)
    lots = Lot.objects.filter(user_id=user_id).order_by("id")
    for change in changes:
        fields = {name: getattr(change, name) for name in ("product", "starts_at", "expires_at")}
        Lot.objects.update_or_create(
            id=change.id,
            create_defaults=fields | {"user_id": user_id, "granted": change.amount},
            defaults={"granted": F("granted") + change.amount},
        )
    # A plan change swaps one lot for another of the same period, and may be billed only after both
    # have expired. What was spent moves to the new lot, or an upgrade would leave a debt.
    for expires_at in {change.expires_at for change in changes}:
        same_period = list(lots.filter(expires_at=expires_at))
        _offset_negative_lots(same_period)
        _pay_debts(same_period, same_period)


def _lock(user_id) -> None:
    """Wait for this user's other writes. For an unknown user it raises, so the event is retried."""
    get_user_model().objects.select_for_update(no_key=True).get(pk=user_id)


def _offset_negative_lots(lots) -> None:
    """A lot is negative if its payment was granted before this table, as an adopted one was.

    Those credits were carried over in another lot, so take them from there.
    """
    for lot in [each for each in lots if each.granted < 0]:
        for other in lots:
            if other.product == lot.product and (part := min(other.granted, -lot.granted)) > 0:
                other.granted -= part
                lot.granted += part
                other.save(update_fields=["granted"])
        lot.granted += _take(-lot.granted, lots)  # another product's lot must still give access
        lot.save(update_fields=["granted"])


def _pay_debts(debtors, payers) -> None:
    for lot in debtors:
        if paid := _take(lot.debt, payers):
            lot.spent -= paid
            lot.save(update_fields=["spent"])


def _take(amount: int, lots) -> int:
    """Spend up to `amount` from these lots, in their order. Returns how much they had."""
    taken = 0
    for lot in lots:
        if (part := min(lot.granted - lot.spent, amount - taken)) > 0:
            lot.spent += part
            lot.save(update_fields=["spent"])
            taken += part
    return taken
