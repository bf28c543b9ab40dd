"""What the commands and the audit page show and do for the person on call."""
