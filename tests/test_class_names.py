"""A class name has one meaning, so that a search for it finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for file in (*ROOT.glob("functions/**/*.py"), *ROOT.glob("infra/stripe_inbox_cdk/**/*.py")):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(file.relative_to(ROOT)))

    assert {"App", "StripeInbox"} <= places.keys()
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
