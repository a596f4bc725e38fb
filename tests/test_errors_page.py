"""docs/errors.md quotes messages. These tests fail when the source no longer has their words."""

import ast
import re
from pathlib import Path

import pytest

from xfleet.cli._console import Exit

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/errors.md").read_text()
ROWS = re.findall(r"^\| (`+) ?(.+?) ?\1 \|", PAGE, re.MULTILINE)
VARYING = re.compile(r"<[^>]*>|\.\.\.")


def fixed_text(node):
    """Of each string in some code, less docstrings. A NUL stands for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(p.value if isinstance(p, ast.Constant) else "\0" for p in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from fixed_text(child)


@pytest.fixture(scope="module")
def strings():
    folders = ROOT / "src/xfleet", ROOT / "pipelines", ROOT / "transforms"
    paths = {path.resolve() for folder in folders for path in folder.rglob("*.py")}
    return [text for path in paths for text in fixed_text(ast.parse(path.read_text()))]


def test_each_quoted_message_is_in_the_source(strings):
    patterns = {
        message: re.compile(
            ".*".join(re.escape(part.strip()) for part in VARYING.split(message) if part.strip()),
            re.DOTALL,
        )
        for _, message in ROWS
    }
    assert [m for m, pattern in patterns.items() if not any(map(pattern.search, strings))] == []


def test_every_row_of_a_message_table_is_checked():
    tables = re.findall(r"^\| Message .*\n\| ---.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    assert len(ROWS) == sum(table.count("\n") for table in tables) > 0


def test_the_page_lists_every_exit_status():
    assert [*map(int, re.findall(r"^\| (\d+) \|", PAGE, re.MULTILINE))] == [*Exit]
