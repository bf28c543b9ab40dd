"""Profiles that `aws login` makes, against a stand-in for the service that renews them."""

import json
import threading
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stripe_inbox._dev.server import Server

pytestmark = pytest.mark.ministack

SESSION = "arn:aws:iam::000000000000:user/ann"
KEYS = {"accessKeyId": "test", "secretAccessKey": "test", "sessionToken": "test"}


@pytest.fixture
def cached(cli, deploy, tmp_path, monkeypatch):
    """The file of a sign-in whose credentials, good for 15 minutes, have run out."""
    deploy()
    (tmp_path / "config").write_text(f"[default]\nlogin_session = {SESSION}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    token = {
        "accessToken": KEYS | {"accountId": "0" * 12, "expiresAt": "2020-01-01T00:00:00Z"},
        "refreshToken": "first",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": key.decode(),
    }
    file = tmp_path / f"{sha256(SESSION.encode()).hexdigest()}.json"
    file.write_text(json.dumps(token))
    return file


@pytest.fixture
def signin(monkeypatch):
    pytest.importorskip("awscrt")

    def respond(_):
        status, error, body = server.answer
        headers = {"content-type": "application/json", "x-amzn-errortype": error}
        return {"statusCode": status, "headers": headers, "body": json.dumps(body)}

    with Server(0, respond) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_SIGNIN", server.url)
        yield server
        server.shutdown()


def error_of(result):
    assert result.exit_code == 1, result.output
    [line] = result.stderr.splitlines()
    return line


def test_a_command_renews_the_sign_in_and_runs(cli, cached, signin):
    signin.answer = 200, "", {"accessToken": KEYS, "expiresIn": 900, "refreshToken": "second"}
    result = cli("events", "list", "--json")
    assert json.loads(result.stdout)["events"] == []
    assert json.loads(cached.read_text())["refreshToken"] == "second"


@pytest.mark.parametrize(
    ("status", "error", "code", "remedy"),
    [
        (401, "AccessDeniedException", "TOKEN_EXPIRED", "`aws login`"),
        (400, "ValidationException", "INVALID_REQUEST", "`aws login`"),
        (403, "AccessDeniedException", "INSUFFICIENT_PERMISSIONS", "signin:CreateOAuth2Token"),
    ],
)
def test_a_sign_in_that_is_not_renewed_is_one_line(
    cli, cached, signin, status, error, code, remedy
):
    signin.answer = status, error, {"error": code, "message": "No."}
    assert remedy in error_of(cli("status"))


def test_after_a_logout_it_says_to_sign_in(cli, cached, signin):
    cached.unlink()
    assert "Sign in again (`aws login`" in error_of(cli("status"))


def test_the_missing_package_is_named_with_its_command(cli, cached, monkeypatch):
    monkeypatch.setattr("botocore.credentials.EC", None)
    assert error_of(cli("status")).endswith("-m pip install 'boto3[crt]'")
