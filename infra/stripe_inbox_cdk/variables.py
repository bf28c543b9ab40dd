"""Checking at synth that a Lambda's environment variables will fit its limit of 4 KB."""

import json
import re
from collections.abc import Mapping

from aws_cdk import Annotations, Token
from constructs import Construct

from stripe_inbox._core.settings import SETTINGS_VARIABLE, Settings
from stripe_inbox.errors import ConfigurationError

_MOST_BYTES = 4096
_LONGEST_ADDRESS = 160  # a queue's URL, or the ARN of a secret whose name has up to 80 characters
_LIKELY_LONGEST = 256  # for any other token, which has no bound
_TOKEN = re.compile(r"\$\{Token\[[^\]]+\]\}")


def check_size(
    scope: Construct,
    variables: Mapping[str, str],
    settings: Settings,
    longest_names: Mapping[str, int],
) -> None:
    """Fail if the variables cannot fit, counting each name that the stack generates at its longest.

    Other values that only the deploy will know have no bound, so they can only cause a warning.
    """
    addresses = [
        settings.queue_url,
        settings.retry_queue_url,
        settings.signing_secret_id,
        settings.api_key_secret_id,
        settings.audit_secret_id,
        *settings.secrets.values(),
    ]
    longest = {**dict.fromkeys(filter(None, addresses), _LONGEST_ADDRESS), **longest_names}
    # Lambda measures them as JSON, so each quote in a value counts twice.
    text = json.dumps(variables, separators=(",", ":"), ensure_ascii=False)
    for token, length in longest.items():
        if Token.is_unresolved(token):
            text = text.replace(token, "x" * length)
    text, unknown = _TOKEN.subn("", text)
    size = len(text.encode())
    remedy = (
        f"Lambda takes {_MOST_BYTES:,}. Move long values from environment= to a file in source, "
        f"or use fewer tables and secrets, which {SETTINGS_VARIABLE} names."
    )
    if size > _MOST_BYTES:
        raise ConfigurationError(f"The variables come to about {size:,} bytes, and {remedy}")
    if size + unknown * _LIKELY_LONGEST > _MOST_BYTES:
        Annotations.of(scope).add_warning_v2(
            "stripe-inbox:variables",
            f"The variables come to about {size:,} bytes, plus {unknown} values that only the "
            f"deploy will know, and {remedy}",
        )
