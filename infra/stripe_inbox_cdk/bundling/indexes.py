"""Where uv may look for packages. It does not read pip's settings, so they are translated here."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stripe_inbox.errors import ConfigurationError

_OPTION = re.compile(r"(?m)^(-i|--index-url|--extra-index-url|--trusted-host)[= \t]*(\S+).*")
_LINE_OF_OPTIONS = re.compile(r"(?m)^-(?!e|-editable).*")
_PYPI = re.compile(r"[/@.]pypi(\.python)?\.org\b")
_UV_SETTINGS = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_CONFIG_FILE",
)


@dataclass(frozen=True)
class Indexes:
    requirements: str  # for a file, and not the command line, where others could read a password
    environment: dict[str, str]
    urls: list[str]

    @classmethod
    def for_requirements(cls, text: str) -> Self:
        """pip's settings, and over them the options in this text of a requirements file."""
        pip, text = _pip_settings(), _LINE_OF_OPTIONS.sub(_one_option_per_line, text)
        main, extra = pip.get("index-url", "").split(), pip.get("extra-index-url", "").split()
        trusted = [*pip.get("trusted-host", "").split(), *os.getenv("UV_INSECURE_HOST", "").split()]
        for option, quoted in _OPTION.findall(text):
            value = quoted.strip("\"'")
            if option == "--trusted-host":
                trusted.append(value)
            elif option == "--extra-index-url":
                extra.append(value)
            else:
                main, extra = [value], []
        # uv takes a name from the first index that has it, and asks no later one. So those with a
        # password go first, and PyPI goes last, whichever of them is pip's main index.
        urls = sorted([*extra, *main], key=lambda url: (bool(_PYPI.search(url)), "@" not in url))
        lines = [f"--extra-index-url {url}" for url in (urls[:-1] if main else urls)]
        lines += [f"--index-url {urls[-1]}"] if main else []
        links = [_expanded(each) for each in pip.get("find-links", "").split()]
        lines += [f"--find-links {each}" for each in links if "://" in each or Path(each).exists()]
        lines += [f"--constraint {each}" for each in pip.get("constraint", "").split()]
        is_offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t")
        lines += ["--no-index"] if is_offline else []

        environment = _environment(pip, trusted, overrules_uv=bool(main) or is_offline)
        remote = {url for url in urls if not url.startswith("file:")}
        if remote != set(urls) and remote <= set(main):
            # Folders beside the main index hold some releases of public packages, often only for
            # this machine. They add to that index, as they do for pip, and must not hide it.
            environment.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        return cls("\n".join([_OPTION.sub("", text), *lines]), environment, [*urls, *links])

    def without_credentials(self, output: str, secrets: Iterable[str]) -> str:
        """Mask anything in uv's output that could be a token.

        A token can be a URL's user, its password, its query or a part of an index's path.
        """
        paths = (re.sub(r"^https?://[^/]*", "", url) for url in self.urls if url.startswith("http"))
        parts = (part for path in paths for part in path.split("/") if len(part) >= 16)
        output = re.sub(r"://(?:[^/\s]*:\S*|[^/\s]*)@", "://****@", output)
        output = re.sub(r"(://[^\s?]*\?)[^\s`)]+", r"\1****", output)
        for secret in (*parts, *(each for each in secrets if len(each) >= 8)):
            output = output.replace(secret, "****")
        return output


def _one_option_per_line(line: re.Match[str]) -> str:
    """Split a line that has several options, which pip allows, so that none of them is lost.

    The main index goes first, since it replaces only the extra indexes of earlier lines.
    """
    options = re.split(r"\s+(?=--?[a-z])", re.sub(r"\s+#.*", "", line[0]))
    return "\n".join(sorted(options, key=lambda each: not each.startswith(("-i", "--index-url"))))


def _environment(pip: dict[str, str], trusted: list[str], *, overrules_uv: bool) -> dict[str, str]:
    environment = dict(os.environ)
    if overrules_uv:  # an index in uv's own settings would be asked before pip's
        environment = {n: v for n, v in environment.items() if n not in _UV_SETTINGS}
        environment["UV_NO_CONFIG"] = "1"
    if trusted:
        environment["UV_INSECURE_HOST"] = " ".join(trusted)
    if bundle := pip.get("cert") or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE"):
        environment["SSL_CERT_FILE"] = _expanded(bundle)
    if "client-cert" in pip:
        environment["SSL_CLIENT_CERT"] = _expanded(pip["client-cert"])
    if "proxy" in pip:
        environment["HTTP_PROXY"] = environment["HTTPS_PROXY"] = pip["proxy"]
    return environment


def _expanded(path_or_url: str) -> str:
    return os.path.expanduser(path_or_url)  # noqa: PTH111  # Path would damage a URL


def _pip_settings() -> dict[str, str]:
    """What `pip install` would go by. pip itself knows best where its files are."""
    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"],
        env=os.environ | {"PIP_QUIET": "0", "PYTHONIOENCODING": "utf-8"},  # quiet lists nothing
        capture_output=True,
        encoding="utf-8",
    )
    if listed.returncode:  # its message may quote a line that holds a password
        raise ConfigurationError(
            "pip's settings say which index to use, and cannot be read. Run `python -m pip config "
            "list` to see why."
        )
    return {
        name: value
        for section in ("global", "install", ":env:")  # a later one wins
        for name, written in re.findall(rf"(?m)^{section}\.([\w-]+)=(.+)$", listed.stdout)
        if (value := ast.literal_eval(written))
    }
