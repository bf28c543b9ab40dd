"""How far the starter takes an event when it has no API key."""


def is_as_far_as_it_gets(event, state, error_class):
    """Only what needs Stripe may wait, and it must say why."""
    if state in ("processed", "ignored"):
        return True
    if event["type"] == "invoice.paid" or event["type"].startswith("customer."):
        return False
    if event["type"].startswith("charge.dispute.") and "id" not in event["data"]["object"]:
        return error_class is not None  # from 2014, when a dispute had no id to follow it by
    return (state, error_class) == ("retrying", "NoApiKeyError")
