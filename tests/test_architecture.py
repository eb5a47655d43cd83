"""What the architecture page promises of the source."""

import ast
from collections import Counter
from functools import cache
from pathlib import Path

import ray_reaper

ROOT = Path(ray_reaper.__file__).parent


@cache
def trees():
    return {
        path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in ROOT.rglob("*.py")
        if "sandbox" not in path.relative_to(ROOT).parts
    }


@cache
def mentions():
    return [
        (name, ast.unparse(node))
        for name, tree in trees().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute | ast.Name)
    ]


def callers_of(ending):
    return sorted(name for name, mention in mentions() if mention.endswith(ending))


def test_there_is_one_way_to_a_delete():
    assert callers_of("delete_persistent_resource") == ["cloud/vertex.py"]
    assert callers_of("vertex.delete") == ["sweep/services.py"]
    assert callers_of("cloud.delete") == callers_of("why_not_delete") == ["sweep/delete.py"]
    assert callers_of("Deleter") == ["sweep/reconcile.py"]


def test_no_two_classes_have_one_name():
    classes = (node for tree in trees().values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    names = Counter(node.name.lstrip("_") for node in classes)
    assert len(names) > 50 and [name for name, count in names.items() if count > 1] == []
