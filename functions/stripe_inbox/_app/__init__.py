"""What an app is made of. Import these names from `stripe_inbox`."""
