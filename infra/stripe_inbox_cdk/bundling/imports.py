"""Whether the handlers will import in Lambda, where only the bundle is installed."""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.util import resolve_name

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.files import Files

NOT_FOR_LAMBDA = ("cli", "_dev", "testing")  # of stripe_inbox
# Without its binary package psycopg looks for the system's libpq, and Lambda has none.
_DRIVERS: dict[str, tuple[set[str], str]] = {
    "psycopg": ({"psycopg", "psycopg_binary"}, "psycopg[binary], with that extra,"),
    "psycopg2": ({"psycopg2"}, "psycopg2-binary"),
    "async asyncpg": ({"asyncpg", "greenlet"}, "asyncpg and sqlalchemy[asyncio]"),
    "async psycopg": ({"psycopg_binary", "greenlet"}, "psycopg[binary] and sqlalchemy[asyncio]"),
}


def check_imports(module: str, source: Files, installed: Collection[str]) -> None:
    """Follow the unconditional imports of `module` through the source files."""
    own = set(map(top_level, source))
    if clashes := sorted(own.intersection(installed)):
        raise ConfigurationError(
            f"source has its own {clashes[0]!r}, which would replace the package of that name in "
            "the consumer. Rename it, or move it out of source."
        )
    available = {*own, *installed, *sys.stdlib_module_names}
    pending, seen = [(module, "handlers=")], set()
    while pending:
        name, importer = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        if name.partition(".")[0] not in available:
            raise ConfigurationError(
                f"{importer} imports {name}, which would be missing in Lambda. List its package "
                "in the file given as requirements=, or move it into source."
            )
        if name in (f"stripe_inbox.{part}" for part in NOT_FOR_LAMBDA):
            raise ConfigurationError(
                f"{importer} imports {name}, which is left out of Lambda. Move that import to a "
                "file that the handlers do not import, such as a test."
            )
        stem = name.replace(".", "/")
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if file in source:
                pending += [(each, file) for each in _imports_of(file, source)]
        if "." in name:
            pending.append((name.rpartition(".")[0], importer))


def check_postgres_driver(drivers: Mapping[str, str | None], installed: Collection[str]) -> None:
    """Fail if an operation keeps its keys in Postgres, and the bundle has no driver for it.

    A driver is imported by name, or only when a key is claimed, so `check_imports` misses it.
    """
    for operation, driver in sorted(drivers.items()):
        choices = [_DRIVERS[each] for each in (driver or "").split(" or ") if each in _DRIVERS]
        if choices and not any(modules <= set(installed) for modules, _ in choices):
            requirement = " or ".join(requirement for _, requirement in choices)
            raise ConfigurationError(
                f"The operation {operation!r} keeps its keys in Postgres, and the consumer would "
                f"have no driver. List {requirement} in the file given as requirements=."
            )


def imported_files(modules: Collection[str], source: Files) -> set[str]:
    """The source files that these modules import, at any depth and also inside functions.

    An import under `if` or `try` counts only if this process has really loaded that module.
    """
    files: dict[str, str] = {}
    for file in source:
        if file.endswith((".py", ".so")):
            stem = file.partition(".")[0].removesuffix("/__init__")
            files.setdefault(stem.removeprefix("src/").replace("/", "."), file)
            files[stem.replace("/", ".")] = file
    pending, seen = list(modules), set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        if (file := files.get(name, "")).endswith(".py"):
            package = name if file.endswith("/__init__.py") else name.rpartition(".")[0]
            pending += _imports_within(ast.parse(source[file].read_bytes()), package)
    return {files[name] for name in seen if name in files}


def _imports_within(node: ast.AST, package: str) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            names = [*_imported_by(child, package), *_imports_within(child, package)]
            is_conditional = isinstance(child, ast.If | ast.Try)
            yield from (name for name in names if not is_conditional or name in sys.modules)


def top_level(file: str) -> str:
    return file.split("/")[0].removesuffix(".py")


def _imports_of(file: str, source: Files) -> Iterator[str]:
    package = ".".join(file.split("/")[:-1])
    for statement in ast.parse(source[file].read_bytes()).body:
        yield from _imported_by(statement, package)


def _imported_by(statement: ast.AST, package: str) -> Iterator[str]:
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        with suppress(ImportError):  # a relative import with no package, as a script may try
            base = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in statement.names)  # perhaps modules
            yield base
