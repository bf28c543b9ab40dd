"""The guarantees page names only files and tests that exist."""

import ast
import re
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "functions" / "stripe_inbox"
PAGE = (ROOT / "docs" / "design" / "guarantees.md").read_text()


def missing_from(page):
    missing = []
    for path, test in re.findall(r"`(tests/[^`:]+)(?:::([^`]+))?`", page):
        file = ROOT / path
        if not file.exists() or (test and test not in functions_in(file)):
            missing.append((path, test))
    return missing


def functions_in(file):
    statements = ast.parse(file.read_text()).body
    return {each.name for each in statements if isinstance(each, ast.FunctionDef)}


def test_each_named_test_exists():
    assert missing_from(PAGE) == []


def test_make_test_leaves_out_none_of_them():
    for path, test in re.findall(r"`(tests/[^`:]+)::([^`]+)`", PAGE):
        module = import_module(path.removesuffix(".py").replace("/", "."))
        marks = [getattr(each, "pytestmark", []) for each in (module, getattr(module, test))]
        assert not re.search("name='(slow|large)'", repr(marks)), f"{path}::{test}"


def test_a_renamed_test_or_file_would_be_missed():
    page = "`tests/test_guarantees.py::test_gone` and `tests/gone.py`"
    assert missing_from(page) == [("tests/test_guarantees.py", "test_gone"), ("tests/gone.py", "")]


def test_each_promise_names_its_files_its_tests_and_its_limits():
    sections = dict(re.findall(r"^## (\d\. .*?)\n(.*?)(?=^## )", PAGE, re.M | re.S))
    rows = re.findall(r"^\| (\d\. .*?) \| (.*?) \| (.*?) \|$", PAGE, re.M)
    assert [promise for promise, _, _ in rows] == list(sections)
    assert {promise[0] for promise in sections} >= set("1234568")
    for promise, files, tests in rows:
        paths = [SOURCE / name.strip("`") for name in files.split(", ")]
        assert [path for path in paths if not path.is_file()] == []
        assert "::test_" in tests
        assert "Not promised" in sections[promise]
