"""A library of the user's own is edited between two synths. The real pip and git, with no index."""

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
""",
}


class Shop:
    def __init__(self, folder, monkeypatch):
        self.folder, self.library, self.installs = folder, folder / "my-prices", 0
        pip_install = packages._pip_install

        def counted(*arguments, **options):
            self.installs += 1
            pip_install(*arguments, **options)
            self.while_installing()

        self.while_installing = lambda: None
        monkeypatch.setattr(packages, "_pip_install", counted)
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
        installed = packages.install(Requirements.read((folder or self.folder) / "needs.txt"))
        return (installed.folder / "prices.py").read_text(), installed.digest


@pytest.fixture
def shop(project, tmp_path, monkeypatch):
    (tmp_path / "pins.txt").touch()
    monkeypatch.setattr(requirements, "PINNED", tmp_path / "pins.txt")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "pip"))
    monkeypatch.delenv("PIP_NO_CACHE_DIR", raising=False)
    return Shop(project(LIBRARY), monkeypatch)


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
def test_an_edit_is_bundled_and_until_then_the_cache_is_used(shop, line):
    shop.needs(line)
    code, digest = shop.bundled()
    assert (shop.bundled(), code, shop.installs) == (("PRICE = 1", digest), "PRICE = 1", 1)

    shop.release(2)

    code, new_digest = shop.bundled()
    assert code == "PRICE = 2"
    assert new_digest != digest  # or the CDK would keep the asset that it has


@pytest.mark.parametrize("pin", ["commit", "tag"])
def test_a_pinned_revision_stays_cached_when_its_branch_moves(shop, pin):
    shop.git("-c", "tag.gpgsign=false", "tag", "-am", "One", "v1")
    revision = shop.git("rev-parse", "HEAD") if pin == "commit" else "v1"
    shop.needs(f"git+{{url}}/my-prices@{revision}#egg=prices")
    shop.bundled()
    shop.release(2)
    if pin == "commit":
        shutil.rmtree(shop.library)
    assert (shop.bundled()[0], shop.installs) == ("PRICE = 1", 1)


def test_a_library_that_is_gone_is_an_error_and_not_the_old_code(shop):
    shop.needs("git+{url}/my-prices@main#egg=prices")
    shop.bundled()
    shutil.rmtree(shop.library)
    with pytest.raises(ConfigurationError, match="pip could not install"):
        shop.bundled()


def test_two_checkouts_do_not_share_a_library(shop, tmp_path):
    shop.needs(f"./{WHEEL}")
    other = shutil.copytree(shop.folder, tmp_path / "other")
    shop.release(2)
    assert (shop.bundled(other)[0], shop.bundled()[0]) == ("PRICE = 1", "PRICE = 2")


def test_an_edit_saved_while_pip_runs_is_bundled_next_and_replaces_the_entry(shop, tmp_path):
    shop.needs("./my-prices")
    shop.while_installing = lambda: shop.release(2)
    assert shop.bundled()[0] == "PRICE = 1"
    shop.while_installing = lambda: None
    assert shop.bundled()[0] == "PRICE = 2"
    assert len(list(tmp_path.glob("cache/stripe-inbox/*"))) == 1


def test_a_constraint_is_not_installed_and_still_constrains(shop):
    (shop.folder / "limits.txt").write_text("absent==1.0\n")
    shop.needs("-c limits.txt\n-f .\nprices")
    assert shop.bundled()[0] == "PRICE = 1"
    (shop.folder / "limits.txt").write_text("prices==2.0\n")
    with pytest.raises(ConfigurationError, match="pip could not install"):
        shop.bundled()


@pytest.mark.parametrize("line", ["-e {url}/ours[cdk]", "-e ours", "-e git+{url}#egg=stripe_inbox"])
def test_an_editable_stripe_inbox_is_refused(project, line):
    folder = project({"ours/pyproject.toml": '[project]\nname = "stripe-inbox"'})
    project({"needs.txt": line.format(url=folder.as_uri())})
    with pytest.raises(ConfigurationError, match="lists stripe-inbox"):
        Requirements.read(folder / "needs.txt")
