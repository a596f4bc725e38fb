import hashlib

from tests.support.commands import xfleet


def test_listing(shared_output):
    by_name = xfleet("modules", shared_output, "--format=json").rows
    by_heap = xfleet("modules", shared_output, "--format=json", "--sort=heap").rows
    assert [row["name"] for row in by_name] == sorted(row["name"] for row in by_heap)
    sizes = [row["heap_trace_events"] for row in by_heap]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > sizes[-1]


def test_extracting(sample_output, tmp_path):
    rows = xfleet("modules", sample_output, "--format=json").rows
    row = next(row for row in rows if "train_step" in row["name"])

    xfleet("modules", sample_output, "--extract", row["sha256"][:8], "--to", tmp_path / "module")
    text = xfleet("modules", sample_output, "--extract", row["name"], "--text").out

    assert hashlib.sha256((tmp_path / "module").read_bytes()).hexdigest() == row["sha256"]
    assert text.startswith("HloModule jit_train_step")


def test_an_unknown_module(sample_output):
    ran = xfleet("modules", sample_output, "--extract", "nope(1)", "--text")
    assert ran == (1, "", "xfleet: Module name: nope(1) is not found.\n")
