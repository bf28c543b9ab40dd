"""The former path of `stripe_inbox.errors`."""

from stripe_inbox.errors import *  # noqa: F403
