"""Which of the user's files go to the consumer, and which stay behind because git ignores them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from pathspec import GitIgnoreSpec

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.files import Files, source_files
from stripe_inbox_cdk.bundling.gitignore import IgnoredFiles
from stripe_inbox_cdk.bundling.imports import imported_files
from stripe_inbox_cdk.bundling.project import Project


@dataclass(frozen=True)
class Selection:
    bundled: Files
    ignored: Files

    @classmethod
    def of(cls, source: Path, include: Sequence[str] = (), without: Collection[Path] = ()) -> Self:
        files, by_git = source_files(source, without=without), IgnoredFiles(source)
        included = {name for pattern in include for name in _matching(pattern, files)}
        ignored = {
            name: path for name, path in files.items() if name not in included and path in by_git
        }
        return cls({name: path for name, path in files.items() if name not in ignored}, ignored)

    def ignored_names(self) -> list[str]:
        """What is left out, with one name for a folder of which nothing is bundled."""
        in_use = {folder for name in self.bundled for folder in PurePosixPath(name).parents}
        names = set()
        for name in self.ignored:
            unused = [each for each in PurePosixPath(name).parents[:-1] if each not in in_use]
            names.add(f"{unused[-1]}/" if unused else name)
        return sorted(names)

    def require_none_imported(self, project: Project) -> None:
        """Fail if the app imports a file that git ignores, even under `try`.

        The stack would be made for one app, and Lambda would run another.
        """
        if not self.ignored:
            return
        reached = imported_files(project.imported, {**self.bundled, **self.ignored})
        if needed := sorted(reached.intersection(self.ignored)):
            raise ConfigurationError(
                f"The app imports {', '.join(needed)}, which git ignores and the bundle therefore "
                f"leaves out. If Lambda needs that and it holds no secret, pass "
                f"include={[f'/{name}' for name in needed]!r}. If it is only for this machine, "
                "deploy from a clean checkout, or import it only under a condition that is false "
                "when you deploy."
            )

    def copies_in(self, packages: Path, own: Collection[str]) -> list[str]:
        """The ignored files that uv copied when it built the user's `own` packages (`-e .`)."""
        ends = {
            "/".join(path.parts[start:])
            for path in self.ignored.values()
            for start, part in enumerate(path.parts)
            if part.removesuffix(".py") in own
        }
        return sorted(name for name in ends if (packages / name).is_file())


def _matching(pattern: str, files: Files) -> list[str]:
    names = list(map(str, GitIgnoreSpec.from_lines([pattern]).match_files(files)))
    if not names:
        raise ConfigurationError(
            f"include has {pattern!r}, which matches no file of source that can be bundled. Write "
            "it as in a .gitignore in that folder, without `!`, or make the file first. Names "
            "that start with a dot, and *.env, are never bundled: use environment= or secrets=."
        )
    return names
