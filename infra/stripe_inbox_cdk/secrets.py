"""The stack's own secrets. Their values never pass through CloudFormation."""

from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from stripe_inbox_cdk import findings

# Permanent: on any change here, the next deploy overwrites the user's secrets with new random ones.
# Without an underscore a generated value has no `whsec_` or `sk_` prefix, and so counts as unset.
_GENERATED = secretsmanager.SecretStringGenerator(password_length=32, exclude_punctuation=True)


class StackSecrets(Construct):
    def __init__(self, scope: Construct, id: str, key: kms.IKey | None, *, audit: bool) -> None:
        super().__init__(scope, id)
        findings.explain_secrets(self)
        self._key = key
        self.signing = self._create(
            "Signing", "The Stripe endpoint's signing secret. Set it with `stripe-inbox secret`."
        )
        self.api_key = self._create(
            "ApiKey", "A Stripe API key (rk_ or sk_), for the reconciler and for handlers."
        )
        self.audit = (
            self._create("Audit", "The password of the user `audit` at GET /events.")
            if audit
            else None
        )

    def _create(self, id: str, description: str) -> secretsmanager.Secret:
        return secretsmanager.Secret(
            self,
            id,
            description=description,
            generate_secret_string=_GENERATED,
            encryption_key=self._key,
        )


def secret_id(secret: secretsmanager.ISecret) -> str:
    # Not a partial ARN: Secrets Manager misreads one whose name ends like "-secret".
    return secret.secret_full_arn or secret.secret_name
