"""What happens in the fake Stripe's account: sales, subscriptions, and money that goes back.

Each step writes the objects that Stripe would, linked to each other, and then sends their events.
`FakeStripe` inherits these steps, and serves the objects to the SDK.
"""
