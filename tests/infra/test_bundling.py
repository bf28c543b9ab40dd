"""The real uv, on tiny wheels made here. tests/deploy runs the full bundles."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from aws_cdk import App, Stack

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import packages, target
from stripe_inbox_cdk.bundling.bytecode import find_compiler
from stripe_inbox_cdk.bundling.files import source_files
from stripe_inbox_cdk.bundling.requirements import PINNED, pins, ranges
from tests.infra.stacks import HANDLERS, add_inbox, short
from tests.infra.wheels import write_wheel

pytestmark = pytest.mark.slow

SHOP = {"shop.py": f"import native\n{HANDLERS}", "needs.txt": "native\n"}
SDK_DATA = ("botocore/data/dynamodb/service-2.json", "botocore/data/ses/service-2.json")
ON_POSTGRES = """
from stripe_inbox import App, Postgres
app = App(store=Postgres(dsn="host=database"))
app.operation("grant", on="invoice.paid", key=lambda event: event.id)(lambda event, op: None)
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    write_wheel(folder, "runtime-1.0", "py3-none-any", files=SDK_DATA)
    write_wheel(folder, "native-1.0", "cp313-cp313-manylinux_2_28_aarch64")
    write_wheel(folder, "native-1.0", "cp313-cp313-manylinux_2_28_x86_64")
    write_wheel(folder, "intel-1.0", "cp313-cp313-manylinux_2_28_x86_64")
    write_wheel(folder, "psycopg-1.0", "py3-none-any")
    write_wheel(folder, "psycopg_binary-1.0", "cp313-cp313-manylinux_2_28_aarch64")
    (folder / "native.py").touch()  # as installed where the user synthesizes
    return folder


@pytest.fixture
def bundle(index, offline, monkeypatch):
    """Synthesizes shop.py's inbox, and returns each Lambda's folder."""
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.syspath_prepend(index)

    def synthesize(folder, output="out"):
        app = App(outdir=str(folder / output))
        needs = folder / "needs.txt"
        stack = Stack(app, "Shop")
        add_inbox(stack, handlers="shop:app", source=folder, requirements=needs)
        app.synth()
        template = json.loads((folder / output / "Shop.template.json").read_text())
        return {
            short(name).removeprefix("Functions"): folder / output / f"asset.{key.split('.')[0]}"
            for name, resource in template["Resources"].items()
            if (key := resource.get("Properties", {}).get("Code", {}).get("S3Key"))
        }

    return synthesize


def names_in(folder):
    return {path.name for path in folder.iterdir()} - {"__pycache__"}


def test_only_the_consumer_holds_the_users_code_and_lambdas_own_wheels(project, bundle):
    code = bundle(project(SHOP | {".env": "KEY=sk_test_1"}))
    ours = {"stripe_inbox", "botocore", "runtime.py", "runtime-1.0.dist-info"}
    assert code["Ingest"] == code["Relay"] == code["Sweeper"]
    assert names_in(code["Ingest"]) == ours
    assert names_in(code["Consumer"]) == ours | {*SHOP, "native.py", "native-1.0.dist-info"}
    assert names_in(code["Ingest"] / "botocore" / "data") == {"dynamodb"}
    assert names_in(code["Consumer"] / "botocore" / "data") == {"dynamodb", "ses"}
    assert "aarch64" in (code["Consumer"] / "native.py").read_text()
    assert not names_in(code["Ingest"] / "stripe_inbox") & {"cli", "_dev", "testing"}


def test_a_hash_changes_with_the_code_and_with_nothing_else(project, bundle, tmp_path, monkeypatch):
    def hashes(output):
        code = bundle(folder, output)
        return code["Ingest"].name, code["Consumer"].name

    folder = project(SHOP)
    ingest, consumer = hashes("first")
    shutil.rmtree(tmp_path / "the cache")
    (folder / "shop.py").touch()
    assert hashes("second") == (ingest, consumer)

    monkeypatch.delattr(packages, "compile_folder")  # the cache must do from here on
    project({"prices.json": "{}"})
    ingest_after, consumer_after = hashes("third")
    assert ingest_after == ingest
    assert consumer_after != consumer


@pytest.mark.skipif(not find_compiler(), reason="needs Python 3.13")
def test_a_version_managers_shim_is_followed_to_the_interpreter(tmp_path, monkeypatch):
    python, shim = find_compiler(), tmp_path / f"python{target.PYTHON}"
    shim.write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", "")
    assert find_compiler.__wrapped__() == python


@pytest.mark.skipif(not find_compiler(), reason="needs Python 3.13")
def test_bytecode_is_used_whatever_the_file_times(project, bundle):
    consumer = bundle(project(SHOP | {"prices.py": ""}))["Consumer"]
    for name in ("prices.py", "native.py", "stripe_inbox/__init__.py"):
        (consumer / name).write_text("raise SystemExit('compiled again')")
    script = "import prices, native, stripe_inbox"
    done = subprocess.run([find_compiler(), "-B", "-c", script], cwd=consumer, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"needs.txt": ""}, "shop.py imports native, which would be missing"),
        ({"needs.txt": "intel"}, "(?s)uv could not install.*intel.*Linux arm64"),
        ({"needs.txt": "-r more.txt", "more.txt": "-r needs.txt"}, "includes itself"),
        ({"shop.py": ON_POSTGRES}, r"'grant' keeps its keys in Postgres.*psycopg\[binary\]"),
        ({"shop.py": ON_POSTGRES, "needs.txt": "psycopg"}, r"psycopg\[binary\], with that extra"),
        ({"shop.py": f"from stripe_inbox import testing\n{HANDLERS}"}, "left out of Lambda"),
        ({"shop.py": ON_POSTGRES.replace('dsn="host=', 'secret="')}, "Add secrets={'database'"),
        ({"runtime.py": ""}, "source has its own 'runtime'"),
        (
            {"shop.py": f"from lib import a\n{HANDLERS}", "lib/a.py": "from . import b"}
            | {"lib/__init__.py": "", "lib/b.py": "import pytest"},
            "lib/b.py imports pytest",
        ),
    ],
)
def test_a_bundle_that_would_fail_in_lambda_fails_at_synth(
    project, bundle, uncompiled, files, message
):
    with pytest.raises(ConfigurationError, match=message):
        bundle(project(SHOP | files))


def test_a_postgres_app_with_its_driver_is_bundled(project, bundle):
    code = bundle(project({"shop.py": ON_POSTGRES, "needs.txt": "psycopg\npsycopg-binary"}))
    assert {"psycopg.py", "psycopg_binary.py"} <= names_in(code["Consumer"])


def test_a_bundle_over_lambdas_limit_is_refused(project, bundle, monkeypatch):
    monkeypatch.setattr(target, "MAX_UNZIPPED_BYTES", 1000)
    with pytest.raises(ConfigurationError, match="Point source at a folder with only"):
        bundle(project(SHOP))


def test_what_git_ignores_is_left_out_and_may_not_be_imported(project, bundle):
    files = SHOP | {".gitignore": "*.pem\nlocal.py", "server.pem": "", "local.py": "", "a.txt": ""}
    folder = project(files)
    assert names_in(bundle(folder)["Consumer"]) & {"server.pem", "local.py", "a.txt"} == {"a.txt"}
    said = "".join(file.read_text() for file in (folder / "out").glob("*.json"))
    assert "git ignores them: local.py, server.pem." in said
    (folder / "shop.py").write_text(f"import local\n{HANDLERS}")
    with pytest.raises(ConfigurationError, match=r"imports local\.py, which git ignores"):
        bundle(folder)


def test_secrets_and_tools_never_enter_a_bundle(project):
    kept = ["shop.py", "env/settings.py", "templates/receipt.html"]
    left_out = [
        *(".env", ".env.live", "config/live.env", ".git/config", "node_modules/a/index.js"),
        *("py313/pyvenv.cfg", "py313/lib/a.py", "cdk.out/tree.json", "out/cdk.out", "out/a.json"),
    ]
    folder = project(dict.fromkeys(kept + left_out, ""))
    (folder / "settings").symlink_to(folder / ".env")
    (folder / "templates" / "loop").symlink_to(folder)
    assert sorted(source_files(folder)) == sorted(kept)


def test_no_bundle_gets_the_package_that_only_a_sign_in_needs():
    """botocore imports it wherever it is installed, which every cold start would pay for."""
    assert [pin for pin in pins() + ranges() if "crt" in pin] == []


def test_lambda_gets_the_versions_that_the_tests_run_against():
    tested = (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines()
    assert set(pins()) - set(tested) == set(), f"update {PINNED.name}"
