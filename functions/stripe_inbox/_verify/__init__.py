"""Holding effects against Stripe: `verify` when a person asks, and `daily` by the schedule.

Both only report. They list and judge payments with `_reconciler.payments`, which also mends them.
"""
