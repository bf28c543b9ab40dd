"""A Django app with our tables, and the store that commits a key with the ORM's writes."""

from typing import TYPE_CHECKING

from stripe_inbox._core.extras import require_extra

require_extra("django", "django")

if TYPE_CHECKING:
    from stripe_inbox.contrib.django._store import Django

__all__ = ["Django"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the store on first use, so that listing this app does not import boto3."""
        if name != "Django":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from stripe_inbox.contrib.django._store import Django

        return Django
