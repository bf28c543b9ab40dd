"""A library of the user's own is edited between two synths. The real uv and git, with no index."""

import runpy
import shutil
import subprocess

import pytest

from stripe_inbox.errors import ConfigurationError
from stripe_inbox_cdk.bundling import packages, requirements
from stripe_inbox_cdk.bundling.requirements import Requirements

pytestmark = pytest.mark.slow

WHEEL = "prices-1.0-py3-none-any.whl"
LIBRARY = {
    "my-prices/prices.py": "PRICE = 1",
    "my-prices/pyproject.toml": """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
""",
    "my-prices/backend.py": f"""
from pathlib import Path
from zipfile import ZipFile

def build_wheel(folder, *_, **__):
    about = "prices-1.0.dist-info"
    with ZipFile(Path(folder, "{WHEEL}"), "w") as wheel:
        wheel.write(Path(__file__).with_name("prices.py"), "prices.py")
        wheel.writestr(about + "/METADATA", "Metadata-Version: 2.1\\nName: prices\\nVersion: 1.0")
        wheel.writestr(about + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(about + "/RECORD", "")
    return "{WHEEL}"

build_editable = build_wheel
""",
}


class Shop:
    def __init__(self, folder):
        self.folder, self.library = folder, folder / "my-prices"
        self.git("init", "-qb", "main")
        self.release(1)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.library, text=True).strip()

    def release(self, price):
        """Change the library in its folder, its branch, its wheel and its source archive."""
        (self.library / "prices.py").write_text(f"PRICE = {price}")
        self.git("add", ".")
        self.git("commit", "-qm", "Set the price")
        self.git("archive", "--prefix=prices-1.0/", "-o", "../prices-1.0.tar.gz", "HEAD")
        runpy.run_path(str(self.library / "backend.py"))["build_wheel"](self.folder)

    def needs(self, line):
        (self.folder / "more").mkdir(exist_ok=True)
        (self.folder / "more" / "nested.txt").write_text("-e ./my-prices  # ours\n")
        (self.folder / "needs.txt").write_text(line.format(url=self.folder.as_uri()))

    def bundled(self, folder=None):
        installed = packages.install_theirs(
            Requirements.read((folder or self.folder) / "needs.txt")
        )
        return (installed.folder / "prices.py").read_text(), installed.digest


@pytest.fixture
def shop(project, offline, uncompiled, monkeypatch):
    monkeypatch.setattr(requirements, "requires", lambda _: [])
    return Shop(project(LIBRARY))


@pytest.mark.parametrize(
    "line",
    [
        "-e my-prices",
        "-r more/nested.txt",
        "prices @ {url}/my-prices",
        f"prices @ {{url}}/{WHEEL}",
        "prices @ {url}/prices-1.0.tar.gz",
        "--find-links .\nprices==1.0",
        "git+{url}/my-prices@main#egg=prices",
        "--editable=git+{url}/my-prices#egg=prices",
    ],
)
def test_an_edit_is_bundled_and_replaces_what_was_cached(shop, line, tmp_path):
    shop.needs(line)
    code, digest = shop.bundled()
    assert code == "PRICE = 1"

    shop.release(2)

    code, new_digest = shop.bundled()
    assert code == "PRICE = 2"
    assert new_digest != digest  # or the CDK would keep the asset that it has
    assert len(list(tmp_path.glob("the cache/stripe-inbox/*/packages-*"))) == 1


@pytest.mark.parametrize("pin", ["commit", "tag"])
def test_a_pinned_revision_is_the_same_when_its_branch_moves(shop, pin):
    shop.git("-c", "tag.gpgsign=false", "tag", "-am", "One", "v1")
    revision = shop.git("rev-parse", "HEAD") if pin == "commit" else "v1"
    shop.needs(f"git+{{url}}/my-prices@{revision}#egg=prices")
    before = shop.bundled()
    shop.release(2)
    assert shop.bundled() == before == ("PRICE = 1", before[1])


def test_a_library_that_is_gone_is_an_error_and_not_the_old_code(shop):
    shop.needs("git+{url}/my-prices@main#egg=prices")
    shop.bundled()
    shutil.rmtree(shop.library)
    with pytest.raises(ConfigurationError, match="uv could not install"):
        shop.bundled()


def test_two_checkouts_do_not_share_a_library(shop, tmp_path):
    shop.needs(f"./{WHEEL}")
    other = shutil.copytree(shop.folder, tmp_path / "other")
    shop.release(2)
    assert (shop.bundled(other)[0], shop.bundled()[0]) == ("PRICE = 1", "PRICE = 2")


def test_a_constraint_is_not_installed_and_still_constrains(shop):
    (shop.folder / "limits.txt").write_text("absent==1.0\n")
    shop.needs("-c limits.txt\n-f .\nprices")
    assert shop.bundled()[0] == "PRICE = 1"
    (shop.folder / "limits.txt").write_text("prices==2.0\n")
    with pytest.raises(ConfigurationError, match="uv could not install"):
        shop.bundled()
