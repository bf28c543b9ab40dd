"""The one place where a failure becomes a line on standard error and exit status 1."""

from typing import Any

import typer
from botocore import exceptions as aws
from typer.core import TyperGroup

from stripe_inbox._clients import error_code
from stripe_inbox._clients.answers import NotAwsError
from stripe_inbox._core.extras import pip_install
from stripe_inbox.cli._output import note
from stripe_inbox.errors import StripeInboxError

_SIGN_IN = "Sign in again (`aws login` or `aws sso login`), or set AWS_PROFILE."
_SIGNED_OUT = f"Your AWS sign-in has expired or failed. {_SIGN_IN}"
_CHECK_ADDRESS = "Check AWS_ENDPOINT_URL or --aws-endpoint, and any proxy in between."
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_UNRECOGNIZED = {
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}


class ErrorReporter(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as in `| head`, which Typer ends quietly
        except (StripeInboxError, aws.BotoCoreError, aws.ClientError, OSError) as error:
            note(f"Error: {describe(error)}")
            raise typer.Exit(1) from None


def describe(error: Exception) -> str:
    # Match some errors by class name, since an older botocore has no classes for those of `aws
    # login`.
    kinds = {each.__name__ for each in type(error).__mro__}
    match error:
        case aws.ClientError():
            return _describe_refusal(error)
        case NotAwsError():
            return f"{error} {_CHECK_ADDRESS}"
        case aws.NoCredentialsError() | aws.PartialCredentialsError():
            return (
                "No AWS credentials. Set AWS_PROFILE, or export the variables that "
                "`stripe-inbox dev` prints."
            )
        case _ if "LoginInsufficientPermissions" in kinds:
            return "AWS would not renew your sign-in. Your identity needs signin:CreateOAuth2Token."
        case _ if "LoginError" in kinds:
            return _SIGNED_OUT
        case aws.SSOError() | aws.TokenRetrievalError() | aws.CredentialRetrievalError():
            return _SIGNED_OUT
        case aws.MissingDependencyException():
            return (
                "Your AWS profile needs a package that is missing, as those of `aws login` do. "
                f"Install it with: {pip_install('boto3[crt]')}"
            )
        case aws.NoRegionError():
            return (
                "No AWS region. Set AWS_REGION to the stack's, or export the variables that "
                "`stripe-inbox dev` prints."
            )
        case aws.ProfileNotFound():
            return f"{error}. Check AWS_PROFILE."
        case aws.InvalidRegionError():
            return f"{error} Check AWS_REGION."
        case aws.ConnectionError() | aws.HTTPClientError():
            return (
                f"{str(error).rstrip('.')}. Check AWS_REGION and AWS_ENDPOINT_URL, or that the "
                "emulator is running."
            )
        case OSError(filename=str(filename)):
            return f"{filename}: {error.strerror}."
    return " ".join(str(error).splitlines())


def _describe_refusal(error: aws.ClientError) -> str:
    code = error_code(error)
    message = error.response.get("Error", {}).get("Message", "").rstrip(".")
    if code.isdigit():  # a bare status, with none of AWS's codes
        return f"{error.operation_name} failed with status {code}. Try again. {_CHECK_ADDRESS}"
    if error.operation_name == "CreateOAuth2Token":  # which renews an `aws login`
        return _SIGNED_OUT
    if code in _EXPIRED:
        return f"Your AWS credentials have expired. {_SIGN_IN}"
    if code in _UNRECOGNIZED:
        return f"AWS does not accept your credentials in this region. Check AWS_REGION. {_SIGN_IN}"
    if code.startswith("AccessDenied"):
        return f"AWS denied {error.operation_name}: {message}. Use a role that allows it."
    if code == "ResourceNotFoundException":
        return f"Part of the inbox is missing ({error.operation_name}: {message}). Deploy it again."
    return f"{error.operation_name} failed with {code}: {message}."
