import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import document_views
from tests.support.commands import ROOT, SAMPLES, query, xfleet

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(SAMPLES)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_run(example, tmp_path):
    exec(example, {})
    assert len(list(tmp_path.iterdir())) > 2


@pytest.mark.slow
def test_the_recipe_for_ci_passes_a_like_run_and_fails_a_slower_one(tmp_path):
    (recipe,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/diff.md").read_text(), re.DOTALL)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def build(commit, sample):
        """On a fresh machine."""
        shutil.rmtree("logs", ignore_errors=True)
        profiles = Path("logs", commit, "plugins/profile/2026_01_05_12_00_00")
        shutil.copytree(SAMPLES / "plugins/profile" / sample, profiles)
        names = {"PATH": path, "HISTORY": "history", "BASE": "a1", "COMMIT": commit}
        status = subprocess.run(["sh", "-ec", recipe], env=os.environ | names).returncode
        (row,) = csv.DictReader(Path("verdicts.csv").read_text().splitlines())
        return status, row["verdict"]

    assert build("a1", "baseline") == (0, "same")
    assert build("b2", "slow-host") == (4, "slower")
    assert query("history", "SELECT job, tags['commit'] FROM runs ORDER BY 2") == [
        ("train", "a1"),
        ("train", "b2"),
    ]


@pytest.mark.slow
def test_the_page_for_scripts_finds_a_fix_and_confirms_it():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/scripts.md").read_text(), re.DOTALL)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", "".join(blocks)], env=os.environ | path, check=True)
    names = "findings", "budget", "predicted", "verdicts"
    findings, budget, (predicted,), (verdict,) = (
        json.loads(Path(f"{name}.json").read_text()) for name in names
    )
    assert (findings[0]["hosts"], findings[0]["cause"]) == (["worker-3"], "load_batch")
    assert sum(part["cost_ms"] for part in budget) == pytest.approx(predicted["overall_ms"])
    assert verdict["verdict"] == "faster"
    gained_ms = verdict["baseline_overall_ms"] - verdict["run_overall_ms"]
    assert findings[0]["gain_ms"] == predicted["gain_ms"] == pytest.approx(gained_ms, rel=0.1)


def test_the_page_of_views_is_current():
    assert document_views.PAGE.read_text() == document_views.page(), "run `make docs`"


@pytest.mark.slow
def test_the_commands_in_the_readme_run():
    commands = re.findall(r"^xfleet (.*)", PAGES[0].read_text(), re.MULTILINE)
    assert len(commands) >= 6
    for command in commands:
        assert xfleet(*shlex.split(command, comments=True)).status == 0, command


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text()])
def test_commands_print_what_the_page_shows(page, sample_output):
    """But for where lines break. A line of `...` stands for what is left out."""
    shutil.copytree(sample_output, "out/mine")
    sessions = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    for command, _, shown in (each.partition("\n") for each in sessions.split("$ xfleet ")[1:]):
        result = xfleet(*shlex.split(command))
        printed = " ".join(f"{result.out} {result.err}".split())
        assert result.status == 0
        for part in shown.split("...\n"):
            assert " ".join(part.split()) in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / (path or page.name)).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
