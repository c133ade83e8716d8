"""The package's layers, as docs/architecture.md draws them."""

import ast
import importlib.util
import re

from helpers import ROOT

PACKAGE = ROOT / "csaol_torch"
OUTSIDE = {"__init__", "__main__"}


def rows():
    """Each part's row in the table, from the top."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    cells = re.findall(r"^\| (`\w+(?:/|\.py)`[^|]*)\|", page, re.M)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imports(file):
    """The parts that a file imports from, also inside its functions."""
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            start = importlib.util.resolve_name(start, package) + "." if start else ""
            names = [(start + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == PACKAGE.name and name[1:])


def test_a_part_imports_only_from_the_rows_below_it():
    row, files = rows(), sorted(PACKAGE.rglob("*.py"))
    parts = {file: file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in files}
    assert set(parts.values()) - OUTSIDE == set(row)
    upward = [
        (str(file.relative_to(PACKAGE)), used)
        for file, part in parts.items()
        for used in (imports(file) if part in row else ())
        if used not in (part, "__version__") and row.get(used, -1) <= row[part]
    ]
    assert not upward
