"""Which files git ignores. Secrets and local databases are kept out of a repository that way."""

import os
import subprocess
from pathlib import Path

from pathspec import GitIgnoreSpec, RegexPattern

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling.files import read_text


class IgnoredFiles:
    """The files in and around `source` that git ignores, or will once there is a repository.

    The `.gitignore` files are read here, since a new project has those before it has git. Git is
    asked for what only it knows: the user's other exclude files, and what is committed anyway.
    """

    def __init__(self, source: Path) -> None:
        self._committed = _ls_files(source, "--cached", "--recurse-submodules")
        self._excluded = _ls_files(
            source, "--others", "--ignored", "--exclude-standard", "--directory"
        )
        self._patterns: dict[Path, list[tuple[RegexPattern, bool]]] = {}
        self._matched: dict[Path, bool] = {}

    def __contains__(self, file: Path) -> bool:
        """Whether git ignores this file, or a link's target, which the bundle would copy."""
        return any(
            each not in self._committed and self._is_matched(each)
            for each in {file, file.resolve()}
        )

    def _is_matched(self, path: Path) -> bool:
        """Whether the path or a folder above it is ignored.

        As in git, `!` can't undo the latter.
        """
        if path not in self._matched:
            self._matched[path] = not _is_top(path) and (
                path in self._excluded or self._is_matched(path.parent) or self._is_named(path)
            )
        return self._matched[path]

    def _is_named(self, path: Path) -> bool:
        """The nearest `.gitignore` that speaks of the path decides, by its last such line."""
        is_folder = path.is_dir()
        for folder in path.parents:
            if folder not in self._patterns:
                self._patterns[folder] = _read(folder / ".gitignore")
            name = path.relative_to(folder).as_posix()
            for pattern, is_for_folders in reversed(self._patterns[folder]):
                found = pattern.match_file(name) if is_folder or not is_for_folders else None
                # pathspec also matches all that is inside a folder which the pattern names, and
                # marks the folder's slash with a group. `!keys/` must not bring back `keys/a.pem`.
                if found and not found.match.lastindex:
                    return bool(pattern.include)
            if _is_top(folder):
                break
        return False


def _is_top(folder: Path) -> bool:
    """Whether no `.gitignore` further up applies: this is a repository's root, or the disk's."""
    return folder == folder.parent or os.path.lexists(folder / ".git")


def _read(file: Path) -> list[tuple[RegexPattern, bool]]:
    """Each line's pattern, and whether the line is only for folders."""
    text = read_text(file) if file.is_file() else ""
    try:
        return [
            (pattern, line.endswith("/"))
            for line in (
                each.rstrip(" ") if "\\" not in each else each for each in text.splitlines()
            )
            for pattern in GitIgnoreSpec.from_lines([line.removesuffix("/")]).patterns
        ]
    except ValueError as error:
        raise ConfigurationError(
            f"{file} decides what stays out of the bundle, and has a line that is no pattern. "
            f"Correct it. {error}"
        ) from error


def _ls_files(folder: Path, *options: str) -> set[Path]:
    """What `git ls-files` lists: nothing, where there is no repository or no git."""
    try:
        listed = subprocess.run(
            ["git", "ls-files", "-z", *options], cwd=folder, capture_output=True, check=False
        )
    except FileNotFoundError:
        return set()
    return {folder / os.fsdecode(name) for name in listed.stdout.split(b"\0") if name}
