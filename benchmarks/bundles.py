"""Each stack's code, built as its owner would build it and unpacked as Lambda would."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import aws_cdk as cdk

from stripe_inbox_cdk import StripeInbox
from stripe_inbox_cdk.bundling import requirements, target
from stripe_inbox_cdk.bundling.bytecode import compile_folder, find_compiler

HANDLERS = "crediting:app"
SOURCE = Path(__file__).with_name("ours")

_BASELINE = Path(__file__).with_name("baseline")
_PINS = Path(requirements.__file__).with_name("runtime-requirements.txt")
_ZIP_TIME = datetime(1980, 1, 1, tzinfo=UTC).timestamp()  # what the CDK gives every file


@dataclass(frozen=True)
class Bundles:
    core: Path
    consumer: Path
    baseline: Path
    template: dict[str, Any]  # with the audit endpoint
    default_template: dict[str, Any]

    def resources(self, kind: str) -> list[dict[str, Any]]:
        """Those that are deployed by default."""
        return _resources(self.default_template, kind)

    def function(self, name: str) -> dict[str, Any]:
        """What the construct deploys for this Lambda."""
        return _function(self.template, name)


def lambda_python() -> str:
    if python := find_compiler():
        return python
    raise SystemExit(f"The benchmark runs Lambda's Python. Put python{target.PYTHON} on the PATH.")


def build(folder: Path) -> Bundles:
    """`folder` must be empty."""
    python = lambda_python()
    template = _synthesized(cdk.App(outdir=str(folder / "cdk.out")), audit_endpoint=True)
    unbundled = cdk.App(outdir=str(folder / "default"), context={"aws:cdk:bundling-stacks": []})

    def asset(name: str) -> Path:
        key = _function(template, name)["Code"]["S3Key"]
        return folder / "cdk.out" / f"asset.{key.removesuffix('.zip')}"

    baseline = folder / "baseline"
    pip = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--disable-pip-version-check",
        "--no-warn-conflicts",
    ]
    packages = [f"--constraint={_PINS}", "aws-lambda-powertools", "boto3", "stripe"]
    subprocess.run([python, *pip, f"--target={baseline}", *packages], check=True)
    for source in _BASELINE.glob("*.py"):
        shutil.copy(source, baseline)
    compile_folder(baseline)  # as ours is, though the bytecode of a plain `pip install` is void

    folders = (asset("ingest"), asset("consumer"), baseline)
    for path in (path for each in folders for path in each.rglob("*") if path.is_file()):
        os.utime(path, (_ZIP_TIME, _ZIP_TIME))
        path.chmod(0o444)
    return Bundles(*folders, template, _synthesized(unbundled))


def _synthesized(app: cdk.App, **options: Any) -> Any:
    StripeInbox(cdk.Stack(app, "Billing"), "Inbox", handlers=HANDLERS, source=SOURCE, **options)
    return app.synth().get_stack_by_name("Billing").template


def _resources(template: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    resources = template["Resources"].values()
    return [each.get("Properties", {}) for each in resources if each["Type"] == f"AWS::{kind}"]


def _function(template: dict[str, Any], name: str) -> dict[str, Any]:
    functions = _resources(template, "Lambda::Function")
    return next(each for each in functions if each["Handler"].endswith(f".{name}.handler"))
