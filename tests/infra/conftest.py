import os
import shutil
import sys

import pytest


def pytest_pycollect_makemodule():
    if shutil.which("node") is None:
        pytest.skip("the AWS CDK needs Node.js")


@pytest.fixture(scope="session")
def starter():
    """The template of app.py's stack."""
    from tests.infra.stacks import synthesize

    return synthesize()


@pytest.fixture(scope="session")
def audited():
    from tests.infra.stacks import synthesize

    return synthesize(audit_endpoint=True)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """No index, no setting of this machine, and a stripe-inbox that needs only `runtime`."""
    from stripe_inbox_cdk.bundling import requirements

    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "the cache"))
    (tmp_path / "pins.txt").write_text("runtime==1.0\n")
    monkeypatch.setattr(requirements, "PINNED", tmp_path / "pins.txt")
    monkeypatch.setattr(requirements, "requires", lambda _: ["runtime[crt]>=0.9,<2", "typer"])


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr("stripe_inbox_cdk.bundling.bytecode.find_compiler", lambda: None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a user's folder, and afterwards forgets what was imported from it."""
    folder = tmp_path / "project"
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
