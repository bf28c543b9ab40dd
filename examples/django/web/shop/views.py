from django.contrib.auth.decorators import login_required
from django.http import HttpResponse, HttpResponseBadRequest, HttpResponseForbidden
from django.views.decorators.http import require_POST

from shop import credits, prices
from shop.access import has_paid
from stripe_inbox import Client

CREDITS_PER_RENDER = 100

inbox = Client()  # STRIPE_INBOX_STACK names the stack


@login_required
def reports(request):
    if not has_paid(request.user.pk, [prices.PRO, prices.TEAM, prices.LIFETIME]):
        return HttpResponseForbidden("Reports come with Pro.")
    return HttpResponse("Your reports.")


@login_required
@require_POST
def render(request):
    try:
        credits.spend(request.user.pk, CREDITS_PER_RENDER)
    except credits.NotEnoughCreditsError:
        return HttpResponse(f"A render takes {CREDITS_PER_RENDER} credits.", status=402)
    return HttpResponse("Your render.")


@login_required
def success(request):
    """Checkout's `success_url` is /success?session_id={CHECKOUT_SESSION_ID}."""
    if not (session_id := request.GET.get("session_id")):
        return HttpResponseBadRequest("This link has no session_id.")
    if not inbox.fulfil(session_id).done:
        return HttpResponse("Thank you. Your credits will come once the payment has cleared.")
    # Anyone can paste a link, so the balance is the signed-in user's, whoever paid.
    return HttpResponse(f"You have {credits.balance(request.user.pk)} credits.")
