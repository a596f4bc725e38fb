"""Real PyTorch jobs, from `scripts/record_pytorch.py`."""

import pytest

from tests.support.commands import ROOT, query, xfleet
from tests.support.pytorch import findings


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    output = tmp_path_factory.mktemp("recordings")
    flags = "--output", output, "--trace_format=none", "--no_report"
    assert xfleet("run", ROOT / "tests/data/pytorch-jobs", *flags).status == 0
    return output


def test_their_kinds_of_step(output):
    kinds = query(output, "SELECT run, step_name, steps, is_main_kind FROM step_kinds ORDER BY ALL")
    assert kinds == [
        ("accumulation", "ProfilerStep", 5, True),
        ("lightning", "train", 12, True),
        ("lightning", "validation", 18, False),
        ("pipeline", "ProfilerStep", 6, True),
        ("recompile", "ProfilerStep", 8, True),
        ("serving/busy", "decode", 20, True),
        ("serving/busy", "prefill", 5, False),
        ("serving/quiet", "decode", 20, True),
        ("serving/quiet", "prefill", 5, False),
    ]


@pytest.mark.parametrize("run", ["accumulation", "lightning"])
def test_neither_an_update_nor_validation_is_a_stall(output, run):
    assert findings(output, run, "outlier_step") == []


def test_a_recompile_is_a_stall_in_its_step(output):
    first = findings(output, "recompile")[0]
    assert (first["kind"], first["reason"], first["step"]) == ("outlier_step", "compiling", 5)
    assert first["share"] > 0.9


def test_the_bubble_of_two_stages_and_four_microbatches_is_a_fifth(output):
    (bubble,) = findings(output, "pipeline", "bubble", "collective")
    assert (bubble["kind"], bubble["share"]) == ("bubble", pytest.approx(1 / 5, abs=0.02))


def test_nearly_four_times_as_long_a_decode_for_more_traffic_is_no_regression(output):
    ran = xfleet("diff", output, "serving/quiet", "serving/busy", "--fail_over=25")
    assert (ran.status, "`decode` step of 32 tokens" in ran.err) == (0, True)
