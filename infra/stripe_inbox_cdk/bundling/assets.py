"""The two bundles: one with only our code, and the consumer's, which adds the user's."""

import glob
import shutil
from collections.abc import Sequence
from pathlib import Path

import jsii
from aws_cdk import Annotations, BundlingOptions, DockerImage, ILocalBundling, Stack, Stage
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

import stripe_inbox
from stripe_inbox._app.loading import import_roots
from stripe_inbox._keys.deployed import driver_modules
from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import sdk_data, target
from stripe_inbox_cdk.bundling.bytecode import compile_folder, find_compiler
from stripe_inbox_cdk.bundling.files import Files, fingerprint, source_files
from stripe_inbox_cdk.bundling.imports import (
    NOT_FOR_LAMBDA,
    check_imports,
    check_postgres_driver,
    top_level,
)
from stripe_inbox_cdk.bundling.packages import Packages, install_ours, install_theirs
from stripe_inbox_cdk.bundling.project import Project
from stripe_inbox_cdk.bundling.selection import Selection

_OUR_PACKAGE = Path(stripe_inbox.__file__).parent
_NOT_FOR_LAMBDA = [_OUR_PACKAGE / name for name in NOT_FOR_LAMBDA]


def lambda_code(
    scope: Construct, project: Project, include: Sequence[str]
) -> tuple[lambda_.Code, lambda_.Code]:
    """Our Lambdas' code and the consumer's. A change to the handlers touches only the second."""
    if not Stack.of(scope).bundling_required:  # `cdk list`, `cdk destroy`, template tests
        unbuilt = lambda_.Code.from_inline("raise RuntimeError('Synthesized without bundling.')")
        return unbuilt, unbuilt
    if not find_compiler():
        Annotations.of(scope).add_warning_v2(
            "stripe-inbox:no-bytecode",
            f"There is no python{target.PYTHON} on the PATH to compile the bundles with. They "
            "work, but cold starts are slower. Install it to fix that.",
        )
    ours = {
        f"stripe_inbox/{name}": path
        for name, path in source_files(_OUR_PACKAGE, without=_NOT_FOR_LAMBDA).items()
    }
    selection = _select(scope, project, include)
    theirs = dict(selection.bundled)
    ignored_copies: list[str] = []

    pinned = install_ours()
    packages = install_theirs(project.requirements) if project.requirements else pinned
    installed = {path.name.partition(".")[0] for path in packages.folder.iterdir()}
    others = {"stripe_inbox", *installed}
    if project.source:
        own = packages.built_from_around(project.source)
        ignored_copies = selection.copies_in(packages.folder, own)
        if len(import_roots(project.source, project.module)) > 1:
            theirs = _moved_up_from_src(theirs, taken=others - own) | theirs
        others -= own & {top_level(name) for name in theirs}  # the same code twice is no clash
    check_imports(project.module, theirs, others)
    stores = {name: spec.store for name, spec in project.app.operations.items()}
    check_postgres_driver(driver_modules(stores), installed)
    consumer = _Bundle(packages, ours | theirs, without=ignored_copies)
    consumer.require_fits()
    return _Bundle(pinned, ours, only_ours=True).code(), consumer.code()


def _select(scope: Construct, project: Project, include: Sequence[str]) -> Selection:
    if project.source is None:
        return Selection({}, {})
    stage = Stage.of(scope)
    selection = Selection.of(project.source, include, [Path(stage.asset_outdir)] if stage else [])
    selection.require_none_imported(project)
    if names := selection.ignored_names():
        Annotations.of(scope).add_info(
            f"Left out of the bundle, because git ignores them: {', '.join(names)}. If the "
            "handlers read one of these, name it in include=."
        )
    return selection


def _moved_up_from_src(files: Files, taken: set[str]) -> dict[str, Path]:
    """Copies of the code in `src/`, placed at the bundle's top, where Lambda imports from.

    The originals stay too, since code may still read files from `src/...`.
    """
    inside = {name[len("src/") :]: path for name, path in files.items() if name.startswith("src/")}
    python = {top_level(name) for name in inside if name.endswith(".py")} - taken
    return {name: path for name, path in inside.items() if top_level(name) in python}


@jsii.implements(ILocalBundling)
class _Bundle:
    def __init__(
        self,
        packages: Packages,
        files: Files,
        *,
        only_ours: bool = False,
        without: Sequence[str] = (),
    ) -> None:
        self.packages = packages
        self.files = files
        self.only_ours = only_ours
        self.without = without  # files of the packages

    def code(self) -> lambda_.Code:
        services = sdk_data.SERVICES if self.only_ours else ()
        # Given the hash, the CDK asks for a build only if cdk.out does not have it yet.
        return lambda_.Code.from_asset(
            str(_OUR_PACKAGE),
            asset_hash=fingerprint(self.files, self.packages.digest, *services, *self.without),
            bundling=BundlingOptions(local=self, image=DockerImage.from_registry("never-used")),
        )

    def try_bundle(self, output_dir: str, *_: object, **__: object) -> bool:
        output = Path(output_dir)
        for name, path in self.files.items():
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, output / name)
        compile_folder(output)
        if self.only_ours:
            sdk_data.copy_for_our_clients(self.packages.folder, output)
        else:
            shutil.copytree(self.packages.folder, output, dirs_exist_ok=True)
        for path in (output / name for name in self.without):
            for copy in (path, *path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")):
                copy.unlink()
        for path in output.rglob("*"):  # Lambda runs as another user, whatever the umask here
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        return True

    def require_fits(self) -> None:
        source = sum(path.stat().st_size for path in self.files.values())
        packages = sum(path.stat().st_size for path in self.packages.folder.rglob("*.*"))
        if source + packages > target.MAX_UNZIPPED_BYTES:
            raise ConfigurationError(
                f"The consumer has {source >> 20} MB of source and {packages >> 20} MB of "
                f"packages, and Lambda takes {target.MAX_UNZIPPED_BYTES >> 20} MB. Point source "
                "at a folder with only the handlers, or trim requirements."
            )
