"""A `src` layout, and what the real uv and pip-compile write for it, with no index."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from aws_cdk import App, Stack
from packaging.requirements import Requirement

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import locks, packages
from stripe_inbox_cdk.bundling.requirements import PINNED, Requirements
from tests.infra.stacks import HANDLERS, add_inbox
from tests.infra.wheels import write_wheel

NEEDS = ["stripe-inbox[cdk,postgres]", "winter; sys_platform == 'win32'"]
WHEELS = {
    "stripe_inbox-1.0": [
        *("runtime", "typer", "aws-cdk-lib; extra == 'cdk'", "driver; extra == 'postgres'"),
    ],
    "aws_cdk_lib-1.0": ["jsii", "shared"],
    "driver-1.0": ["shared"],
    **{name: [] for name in ("runtime-1.0", "runtime-1.1", "typer-1.0", "jsii-1.0")},
    **{name: [] for name in ("shared-1.0", "winter-1.0", "runtime-0.8", "runtime-0.9")},
    "old_plugin-1.0": ["runtime<0.9"],
}
PROJECT = {
    "src/shop/__init__.py": "",
    "src/shop/handlers.py": HANDLERS,
    "pyproject.toml": f"""
[project]
name = "shop"
version = "1.0"
requires-python = ">=3.11"
dependencies = {NEEDS}

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
""",
    "backend.py": f"""
from pathlib import Path
from zipfile import ZipFile

def build_wheel(folder, *_, **__):
    lines = ["Metadata-Version: 2.1", "Name: shop", "Version: 1.0"]
    lines += ["Requires-Dist: " + each for each in {NEEDS}]
    with ZipFile(Path(folder, "shop-1.0-py3-none-any.whl"), "w") as wheel:
        for file in Path("src").rglob("*.py"):
            wheel.write(file, file.relative_to("src"))
        wheel.writestr("shop-1.0.dist-info/METADATA", "\\n".join(lines))
        wheel.writestr("shop-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("shop-1.0.dist-info/RECORD", "")
    return "shop-1.0-py3-none-any.whl"

build_editable = build_wheel
""",
    "requirements.in": "-e .",
}
COMMANDS = {
    "uv": "uv export --no-dev --offline --no-index --no-cache -o deploy/needs.txt -f",
    "pip-compile": "piptools compile --generate-hashes requirements.in -o deploy/needs.txt -f",
}


@pytest.fixture
def index(tmp_path, offline, uncompiled, monkeypatch):
    folder = tmp_path / "index"
    folder.mkdir()
    for release, needs in WHEELS.items():
        write_wheel(folder, release, needs=needs)
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    return folder


def consumer_of(folder, handlers="shop.handlers:app", **arguments):
    app = App(outdir=str(folder / "cdk.out"))
    add_inbox(Stack(app, "Shop"), handlers=handlers, source=folder, **arguments)
    app.synth()
    [package] = folder.glob("cdk.out/asset.*/shop")
    return package.parent


@pytest.mark.slow
@pytest.mark.parametrize("tool", COMMANDS)
def test_a_lock_is_bundled_with_the_project_and_without_the_tools(project, index, tool):
    folder = project(PROJECT | {"deploy/needs.txt": ""})
    command = [sys.executable, "-m", *COMMANDS[tool].split(), index]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    written = (folder / "deploy/needs.txt").read_text()
    assert re.search(r"(?ms)^-e .*^aws-cdk-lib==.*^stripe-inbox", written)

    consumer = consumer_of(folder, requirements=folder / "deploy/needs.txt")

    assert {path.stem for path in consumer.glob("*.dist-info")} == {
        *("shop-1.0", "driver-1.0", "shared-1.0", "runtime-1.1"),
    }
    assert (consumer / "shop/handlers.py").read_text() == HANDLERS


@pytest.mark.slow
def test_handlers_at_the_top_get_the_package_in_src(project, index):
    folder = project(PROJECT | {"top.py": f"import shop\n{HANDLERS}", "src/web/app.js": ""})
    consumer = consumer_of(folder, "top:app")
    assert (consumer / "shop/handlers.py").exists()
    assert (consumer / "src/web/app.js").exists()
    assert not (consumer / "web").exists()


def installed(folder):
    found = packages.install_theirs(Requirements.read(folder / "needs.txt"))
    return {path.stem for path in found.folder.glob("*.dist-info")}


FROZEN = """aws-cdk-lib==1.0
jsii==1.0
runtime==0.9
shared==1.0
# Editable Git install with no remote (shop==1.0)
-e {project}
stripe-inbox @ git+file:///gone@0123456789012345678901234567890123456789
"""
MARKED = """driver ; platform_machine == 'aarch64' and python_full_version >= '3.13'
winter ; python_full_version < '3.13'
typer ; (sys_platform == "darwin")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("runtime", {"runtime-1.0"}),  # our pin, though there is a later release
        ("Runtime>1.0  # the newest", {"runtime-1.1"}),
        (FROZEN, {"runtime-0.9", "shared-1.0", "shop-1.0"}),
        (MARKED, {"runtime-1.0", "driver-1.0", "shared-1.0"}),
        ("-e git+file:///gone#egg=stripe_inbox", {"runtime-1.0"}),
        # As a lock that was written for another platform can be: it lacks what `driver` needs.
        ("driver==1.0\n    # via shop", {"runtime-1.0", "driver-1.0", "shared-1.0"}),
    ],
)
def test_the_handlers_get_what_they_name_and_otherwise_our_pins(project, index, text, expected):
    folder = project(PROJECT)
    (folder / "needs.txt").write_text(text.format(project=folder), "utf-16", newline="\r\n")
    assert installed(folder) == expected


@pytest.mark.slow
def test_a_new_release_does_not_change_an_unchanged_project(project, index):
    folder = project({"needs.txt": "shared"})
    before = installed(folder)
    write_wheel(index, "shared-2.0")
    assert installed(folder) == before == {"runtime-1.0", "shared-1.0"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"shared==1.0 \\\n    --hash=sha256:{'0' * 64}", "Hash mismatch for `shared"),
        ("runtime==0.8", r"(?s)runtime==0\.8.*stripe-inbox itself requires runtime<2,>=0\.9"),
        ("old-plugin", r"(?s)old-plugin.* on runtime<0\.9.*itself requires runtime<2,>=0\.9"),
    ],
)
def test_requirements_that_do_not_hold_are_refused(project, index, text, message):
    with pytest.raises(ConfigurationError, match=message):
        installed(project({"needs.txt": text}))


def test_each_of_our_dependencies_is_pinned_for_lambda_or_known_as_a_tool():
    ours = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [ours["optional-dependencies"][name] for name in ("cdk", "local", "testing")]
    names = {
        Requirement(each).name for listed in (ours["dependencies"], *extras) for each in listed
    }
    assert names - {line.partition("==")[0] for line in PINNED.read_text().splitlines()} == (
        locks.TOOLS
    )
