"""Every Python block in the README and the docs runs, and so does every test that one defines."""

import inspect
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

from stripe_inbox.testing import FakeStripe
from stripe_inbox.testing._sandbox import sandbox

pytestmark = pytest.mark.moto

ROOT = Path(__file__).parents[2]
LOOPBACK = {"127.0.0.1", "::1", "localhost", "", None}


def python_blocks(page):
    """Each block's code, padded so that a traceback gives its line in the page."""
    return [
        "\n" * (token.map[0] + 1) + dedent(token.content)
        for token in MarkdownIt().parse(page.read_text())
        if token.type == "fence" and token.info.split()[:1] in (["python"], ["py"])
    ]


def run_page(page, request):
    module = ModuleType("docs_page")
    module.__file__ = str(page)
    request.getfixturevalue("monkeypatch").setitem(sys.modules, module.__name__, module)
    namespace = vars(module)
    for block in python_blocks(page):
        before = dict(namespace)
        exec(compile(block, str(page), "exec"), namespace)
        # Straight after its block, as a later one may bind `app` or the test's name again.
        for name, test in list(namespace.items()):
            if name.startswith("test_") and callable(test) and test is not before.get(name):
                test(*map(request.getfixturevalue, inspect.signature(test).parameters))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """AWS is moto, Stripe is the fake, and no other host can be looked up or reached."""
    look_up, connect, refused = socket.getaddrinfo, socket.socket.connect, []

    def require_loopback(host):
        if host not in LOOPBACK:
            refused.append(host)
            raise OSError(f"An example tried to reach {host}.")

    def local_look_up(host, *rest, **options):
        require_loopback(host)
        return look_up(host, *rest, **options)

    def local_connect(self, address):
        require_loopback(address[0] if isinstance(address, tuple) else None)
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", local_look_up)
    monkeypatch.setattr(socket.socket, "connect", local_connect)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        stack.enter_context(sandbox(stack.enter_context(FakeStripe()).url))
        yield
    assert not refused, "a handler's error is only recorded, so this is checked at the end"


# These pages need a project. test_django.py and test_tutorial.py each make one, and run them.
IN_A_PROJECT = {ROOT / "docs" / "guides" / "django.md", ROOT / "docs" / "start" / "tutorial.md"}
MANUAL = filter(python_blocks, sorted(set((ROOT / "docs").rglob("*.md")) - IN_A_PROJECT))
PAGES = [ROOT / "README.md", *(pytest.param(page, marks=pytest.mark.slow) for page in MANUAL)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, request):
    if "aws_cdk" in "".join(python_blocks(page)) and shutil.which("node") is None:
        pytest.skip("the AWS CDK needs Node.js")
    run_page(page, request)


def test_a_wrong_example_fails_at_its_own_line(tmp_path, request):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nn = 1\n```\n\n- a\n\n  ```python\n  def test_n():\n      assert n == 2\n  ```"
    )
    with pytest.raises(AssertionError) as failure:
        run_page(page, request)
    assert failure.traceback[-1].lineno + 1 == 9
