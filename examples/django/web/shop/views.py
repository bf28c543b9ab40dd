import time

from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import HttpResponse, HttpResponseBadRequest, HttpResponseForbidden

from shop.models import Account
from stripe_inbox import Client
from stripe_inbox.contrib.django.models import Subscription

inbox = Client()  # STRIPE_INBOX_STACK names the stack


def has_access(user, product):
    return Subscription.objects.filter(
        Q(cancel_at=None) | Q(cancel_at__gt=time.time()),
        owner=str(user.pk),
        product=product,
        account=None,
        status__in=["active", "trialing", "past_due"],
        pause_collection=None,
    ).exists()


@login_required
def reports(request):
    if not has_access(request.user, "prod_pro"):
        return HttpResponseForbidden("Reports come with Pro.")
    return HttpResponse("Your reports.")


@login_required
def success(request):
    """Checkout's `success_url` is /success?session_id={CHECKOUT_SESSION_ID}."""
    if not (session_id := request.GET.get("session_id")):
        return HttpResponseBadRequest("This link has no session_id.")
    if not inbox.fulfil(session_id).done:
        return HttpResponse("Thank you. Your credits will come once the payment has cleared.")
    # Anyone can paste a link, so the balance is the signed-in user's, whoever paid.
    account = Account.objects.filter(user=request.user).first()
    return HttpResponse(f"You have {account.credits if account else 0} credits.")
