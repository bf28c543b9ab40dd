"""pip's settings reach uv. The indexes are servers on loopback that note what they are asked."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import indexes
from stripe_inbox_cdk.bundling.indexes import Indexes
from stripe_inbox_cdk.bundling.packages import install_theirs
from stripe_inbox_cdk.bundling.requirements import Requirements
from tests.infra.wheels import write_wheel


class NotingHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture
def servers(tmp_path, offline, uncompiled, monkeypatch):
    """A private index, and a public one on which a stranger has the private package's name."""
    started = {}
    for kind, releases in {"private": "acme-1.0", "public": "acme-9.0"}.items():
        for release in (releases, "runtime-1.0"):
            (folder := tmp_path / kind / release.partition("-")[0]).mkdir(parents=True)
            write_wheel(folder, release)
        handler = partial(NotingHandler, directory=tmp_path / kind)
        server = started[kind] = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    # If pip's settings were lost, uv would come here and not to the real PyPI.
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{started['public'].host}")
    yield started
    for server in started.values():
        server.shutdown()
        server.server_close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "variable", "line"),
    [
        ("[global]\nquiet = 1\nindex-url = http://{private}", "", ""),
        ("[global]\nindex-url = http://{public}\n[install]\nindex-url = http://{private}", "", ""),
        ("[install]\nindex-url = http://{public}", "http://{private}", ""),
        ("", "http://{public}", "-i http://{private}"),
        ("[global]\nextra-index-url =\n  http://{private}", "http://{public}", ""),
        ("", "http://me:pw@{private}", "--extra-index-url=http://{public}"),
        ("[global]\nno-index = yes\nfind-links = {tmp}/acme {tmp}/runtime {tmp}/gone", "", ""),
    ],
)
def test_a_private_name_is_never_asked_of_a_public_index(
    servers, tmp_path, monkeypatch, config, variable, line
):
    names = {kind: server.host for kind, server in servers.items()} | {"tmp": tmp_path / "private"}
    (tmp_path / "pip.conf").write_text(config.format(**names))
    monkeypatch.setenv("PIP_INDEX_URL", variable.format(**names))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
    (tmp_path / "needs.txt").write_text(f"{line.format(**names)}\nacme")

    packages = install_theirs(Requirements.read(tmp_path / "needs.txt"))

    assert (packages.folder / "acme-1.0.dist-info").exists()
    assert [path for path in servers["public"].asked if "acme" in path] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "acme @ http://me:hunter2@{host}/acme-2.0-py3-none-any.whl?token=hunter2",
        "acme @ http://{host}/${{TOKEN}}/acme-2.0-py3-none-any.whl",
        "--index-url http://me:hunter2/x@{host}\nacme",
    ],
)
def test_no_credential_shows_in_an_error(servers, tmp_path, monkeypatch, line):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://hunter2@{servers['private'].host}")
    (tmp_path / "needs.txt").write_text(line.format(host=servers["private"].host))
    with pytest.raises(ConfigurationError, match="uv could not install") as raised:
        install_theirs(Requirements.read(tmp_path / "needs.txt"))
    assert "hunter2" not in str(raised.value)


def translated(monkeypatch, settings, text=""):
    monkeypatch.setattr(indexes, "_pip_settings", lambda: settings)
    return Indexes.for_requirements(text)


def test_pypi_is_asked_last_even_as_an_extra_index(offline, monkeypatch):
    settings = {"index-url": "https://acme.test", "extra-index-url": "https://pypi.org/simple"}
    assert translated(monkeypatch, settings).requirements.split() == [
        *("--extra-index-url", "https://acme.test", "--index-url", "https://pypi.org/simple"),
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--trusted-host a.test --index-url https://a.test", "--index-url https://a.test"),
        ("--pre -i https://a.test  # not -i https://b.test", "--pre --index-url https://a.test"),
        ("--trusted-host a.test --no-index", "--no-index"),
        (
            "--extra-index-url https://b.test -i https://a.test",
            "--extra-index-url https://b.test --index-url https://a.test",
        ),
    ],
)
def test_every_option_on_a_line_counts(offline, monkeypatch, line, expected):
    assert translated(monkeypatch, {}, line).requirements.split() == expected.split()


@pytest.mark.parametrize(
    ("extra", "strategy"),
    [("", None), ("file:///a", "unsafe-first-match"), ("file:///a https://acme.test", None)],
)
def test_only_folders_are_merged_with_the_main_index(offline, monkeypatch, extra, strategy):
    environment = translated(monkeypatch, {"extra-index-url": extra}).environment
    assert environment.get("UV_INDEX_STRATEGY") == strategy


def test_certificates_and_trusted_hosts_are_passed_on(offline, monkeypatch):
    settings = {"cert": "/ca.pem", "client-cert": "/me.pem", "trusted-host": "a.test"}
    environment = translated(monkeypatch, settings, "--trusted-host b.test:8443").environment
    names = ("SSL_CERT_FILE", "SSL_CLIENT_CERT", "UV_INSECURE_HOST")
    assert [environment[name] for name in names] == ["/ca.pem", "/me.pem", "a.test b.test:8443"]
