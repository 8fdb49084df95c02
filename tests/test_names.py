"""No two modules, and no two classes, share a name."""

import ast
from collections import Counter
from pathlib import Path

import fedlv

SOURCES = sorted(Path(fedlv.__file__).parent.rglob("*.py"))


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_each_module_has_a_name_of_its_own():
    assert repeated(path.parent.name if path.stem == "__init__" else path.stem for path in SOURCES) == []


def test_each_class_has_a_name_of_its_own():
    nodes = (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text())))
    assert repeated(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef)) == []
