"""R and Python agree on what may be called, and on the tags of what crosses."""

import ast
import graphlib
import importlib
import pkgutil
import re
from collections import Counter
from pathlib import Path

import retorch
from retorch import entry_points
from retorch.bridge.wire import tags

ROOT = Path(__file__).parents[2]


def r_code(pattern="*.R"):
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob(f"R/{pattern}")))


def tags_of(group):
    return {value for name, value in vars(group).items() if name.isupper()}


def test_r_calls_exactly_the_declared_entry_points():
    packages = [each.name for each in pkgutil.iter_modules(retorch.__path__) if each.ispkg]
    for module in pkgutil.walk_packages(retorch.__path__, "retorch."):
        importlib.import_module(module.name)
    called = set(re.findall(rf'"((?:{"|".join(packages)})(?:\.\w+){{2,}})"', r_code()))
    declared = {f"{each.__module__.removeprefix('retorch.')}.{each.__name__}" for each in entry_points.declared}
    assert len(called) > 100
    assert called == declared


def test_both_sides_know_the_same_tags():
    decoder = r_code("bridge-decode.R").split("switch(reply[[1L]],")[1].split("\n  )\n")[0]
    assert set(re.findall(r"^    (\w+) = ", decoder, re.MULTILINE)) == tags_of(tags.Reply)
    assert set(re.findall(r'kind = "(\w+)"', r_code("bridge-*.R"))) == tags_of(tags.Argument)
    assert set(re.findall(r'status = "(\w+)"', r_code("bridge-callback.R"))) == tags_of(tags.Outcome)


def test_every_tag_is_described():
    described = set(re.findall(r"`(\w+)`", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")))
    assert tags_of(tags.Reply) | tags_of(tags.Argument) | tags_of(tags.Outcome) <= described


def test_no_r_function_is_defined_twice():
    names = Counter(re.findall(r"^([\w.]+|`[^`]+`) <- ", r_code(), re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_imports_have_no_circle_among_modules_or_packages():
    home = Path(retorch.__file__).parent
    paths = {".".join(path.relative_to(home).with_suffix("").parts): path for path in home.rglob("*.py")}
    edges = set()
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "retorch":
                base = node.module.partition(".")[2]
                targets = (f"{base}.{each.name}".lstrip(".") for each in node.names)
                edges |= {(name, each if each in paths else base) for each in targets}
    assert len(edges) > 500
    for depth in (1, 2, 3):
        order = graphlib.TopologicalSorter()
        for edge in edges:
            source, target = (tuple(each.split(".")[:depth]) for each in edge)
            if source != target:
                order.add(source, target)
        order.prepare()
