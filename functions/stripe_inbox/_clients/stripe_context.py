"""Naming an account by `Stripe-Context`, for which older Stripe SDKs have no option."""

from collections.abc import Mapping
from typing import Any

from stripe import HTTPClient


class ClientInContext(HTTPClient):
    """Sends through another client, adding the header to a request that has none of its own."""

    name = "requests"

    def __init__(self, sender: HTTPClient, context: str) -> None:
        super().__init__()
        self._sender, self._context = sender, context

    def request(self, method: str, url: str, headers: Any, post_data: Any = None, **_: Any) -> Any:
        return self._sender.request(method, url, self._with_context(headers), post_data)

    def request_stream(
        self, method: str, url: str, headers: Any, post_data: Any = None, **_: Any
    ) -> Any:
        return self._sender.request_stream(method, url, self._with_context(headers), post_data)

    def _with_context(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {"Stripe-Context": self._context, **headers}
