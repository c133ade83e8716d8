"""The package's layers, as docs/architecture.md draws them."""

import ast
import graphlib
import importlib.util
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / "csaol_torch"
OUTSIDE = {"__init__", "__main__"}


def rows():
    """Each part's row in the table, from the top."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    cells = re.findall(r"^\| (`\w+(?:/|\.py)`[^|]*)\|", page, re.M)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imports(file):
    """The package's dotted names that a file imports, also in functions and for type checks."""
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            start = importlib.util.resolve_name(start, package) + "." if start else ""
            names = (start + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith(f"{PACKAGE.name}."))


def test_a_part_imports_only_from_the_rows_below_it():
    row, files = rows(), sorted(PACKAGE.rglob("*.py"))
    parts = {file: file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in files}
    assert set(parts.values()) - OUTSIDE == set(row)
    upward = [
        (str(file.relative_to(PACKAGE)), used)
        for file, part in parts.items()
        for used in (name.split(".")[1] for name in imports(file) if part in row)
        if used not in (part, "__version__") and row.get(used, -1) <= row[part]
    ]
    assert not upward


def test_the_modules_import_each_other_in_no_cycle():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports(file)}
        for module, file in files.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
