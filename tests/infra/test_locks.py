"""A `src` layout, and what the real uv and pip-compile write for it, with no index."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from aws_cdk import App, Stack
from packaging.requirements import Requirement

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import locks, packages, requirements
from stripe_inbox_cdk.bundling.requirements import PINNED, Requirements
from tests.infra.stacks import HANDLERS, add_inbox

NEEDS = ["stripe-inbox[cdk,postgres]", "winter; sys_platform == 'win32'"]
WHEELS = {
    "stripe_inbox-1.0": [
        *("runtime", "typer", "aws-cdk-lib; extra == 'cdk'", "driver; extra == 'postgres'"),
    ],
    "aws_cdk_lib-1.0": ["jsii", "shared"],
    "driver-1.0": ["shared"],
    **{name: [] for name in ("runtime-1.0", "runtime-1.1", "typer-1.0", "jsii-1.0")},
    **{name: [] for name in ("shared-1.0", "winter-1.0")},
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
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    folder.mkdir()
    for release, needs in WHEELS.items():
        name, version = release.split("-")
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += ["Provides-Extra: cdk", "Provides-Extra: postgres"]
        lines += [f"Requires-Dist: {each}" for each in needs]
        with ZipFile(folder / f"{release}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{release}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{release}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
            wheel.writestr(f"{release}.dist-info/RECORD", "")
    (folder / "pins.txt").write_text("runtime==1.0\n")
    monkeypatch.setattr(requirements, "PINNED", folder / "pins.txt")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lock", "message"),
    [
        (f"shared==1.0 --hash=sha256:{'0' * 64}", "for shared has none of the hashes"),
        ("driver==1.0\n    # via shop\nstripe-inbox==1.0", "driver needs shared.*--universal"),
        ("runtime==0.9\n    # via shop", "pip could not install"),
    ],
)
def test_a_lock_that_does_not_hold_is_refused(project, index, lock, message):
    with pytest.raises(ConfigurationError, match=message):
        packages.install(Requirements.read(project({"needs.txt": lock}) / "needs.txt"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("-e .", "shop, and so stripe-inbox"), ("aws-cdk-lib==2.0 --hash=sha256:0", "aws-cdk-lib")],
)
def test_what_cannot_be_pruned_names_the_command(project, text, cause):
    with pytest.raises(ConfigurationError, match=f"lists {cause}.*`uv export --no-dev -o"):
        Requirements.read(project(PROJECT | {"needs.txt": text}) / "needs.txt")


def test_markers_are_read_for_lambda(project):
    text = """
        arm==1 ; platform_machine == 'aarch64' and python_full_version >= '3.13'
        old==1 ; python_full_version < '3.13'
        mac==1 ; (sys_platform == "darwin")
        new @ https://example.com/new;v=1.whl ; python_version >= "3.13"
    """
    read = Requirements.read(project({"needs.txt": text}) / "needs.txt")
    assert read.lines == ["arm==1", "new @ https://example.com/new;v=1.whl"]


def test_each_of_our_dependencies_is_pinned_for_lambda_or_known_as_a_tool():
    ours = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [ours["optional-dependencies"][name] for name in ("cdk", "local", "testing")]
    names = {
        Requirement(each).name for listed in (ours["dependencies"], *extras) for each in listed
    }
    assert names - {line.partition("==")[0] for line in PINNED.read_text().splitlines()} == (
        locks.TOOLS
    )
