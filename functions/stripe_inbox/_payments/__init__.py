"""What a payment is: the Stripe objects that stand for it, and what its owner should hold."""
