"""Runs the `stripe-inbox` command as `python -m stripe_inbox`."""

from stripe_inbox.cli import main

main()
