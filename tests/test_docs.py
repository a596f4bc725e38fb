import re
import shlex

import pytest

from tests.support.commands import ROOT, SAMPLES, xfleet

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_run(example, tmp_path):
    exec(example, {})
    assert len(list(tmp_path.iterdir())) > 1


def test_the_commands_in_the_readme_run():
    commands = re.findall(r"^xfleet (.*)", PAGES[0].read_text(), re.MULTILINE)
    assert len(commands) >= 6
    for command in commands:
        assert xfleet(*shlex.split(command, comments=True)).status == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / (path or page.name)).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
