"""Measures of real profiles against XProf's."""

from collections import Counter

import pytest

from tests.support import xprof
from tests.support.commands import query


def profile_of(shared, run):
    return next((shared / "profiles" / run).glob("*.xplane.pb"))


def totals(rows, key, value):
    found = Counter()
    for row in rows:
        found[key(row)] += row[value]
    return found


@pytest.mark.parametrize(
    "run", ["tpu-jax-inference", "rocm-jax-attention", "rocm-jax-conv", "rocm-jax-gemm"]
)
@pytest.mark.parametrize(
    ("ours", "theirs"), [("total_ps", "total_time"), ("self_ps", "total_self_time")]
)
def test_hlo_ops(shared, shared_output, tmp_path, run, ours, theirs):
    rows = xprof.rows(xprof.ask(profile_of(shared, run), "hlo_stats", tmp_path))
    rows = [row for row in rows if row["hlo_op_name"] != "IDLE"]
    expected = totals(rows, lambda row: (row["program_id"], row["hlo_op_name"]), theirs)
    measured = query(
        shared_output,
        rf"""SELECT regexp_extract(module, '\((\d+)\)$', 1), name, sum({ours}) / 1e6 FROM ops
             WHERE run = '{run}' AND device LIKE '/device%' AND module IS NOT NULL GROUP BY ALL""",
    )
    assert {row[:2]: row[2] for row in measured} == pytest.approx(dict(expected), rel=0.001)


@pytest.mark.parametrize(
    "run", ["nvidia-tf2", "rocm-jax-attention", "rocm-jax-conv", "rocm-jax-gemm"]
)
def test_kernels(shared, shared_output, tmp_path, run):
    rows = xprof.rows(xprof.ask(profile_of(shared, run), "kernel_stats", tmp_path))
    expected = totals(rows, lambda row: row["kernel_name"], "total_duration_us")
    measured = query(
        shared_output,
        f"""SELECT name, sum(total_ps) / 1e6 FROM kernels
            WHERE run = '{run}' AND name NOT LIKE 'Memcpy%' GROUP BY name""",
    )
    assert dict(measured) == pytest.approx(dict(expected), rel=0.001)
    both = [
        query(
            shared_output,
            f"SELECT sum(total_ps) FROM {view} WHERE run = '{run}' AND device LIKE '/device%'",
        )
        for view in ("ops", "kernels")
    ]
    assert both[0] == both[1]


def test_tensorflow_host_ops(shared, shared_output, tmp_path):
    rows = xprof.rows(xprof.ask(profile_of(shared, "cpu-tf2"), "framework_op_stats", tmp_path))
    rows = [row for row in rows if row["type"] not in ("IDLE", "Dataset")]
    measured = query(shared_output, "SELECT name, self_ps / 1e6 FROM ops WHERE run = 'cpu-tf2'")
    expected = totals(rows, lambda row: row["operation"], "total_self_time")
    assert len(expected) > 400
    assert {name: dict(measured)[name] for name in expected} == pytest.approx(
        dict(expected), rel=0.001
    )


def test_the_step_time_is_that_of_the_slowest_device(shared, shared_output, tmp_path):
    pages = xprof.ask(profile_of(shared, "nvidia-tf2"), "overview_page", tmp_path)
    (expected,) = {page.get("p", {}).get("steptime_ms_average") for page in pages} - {None}
    measured = query(
        shared_output, "SELECT max(duration_ps) / 1e9 FROM steps WHERE run = 'nvidia-tf2'"
    )
    assert f"{measured[0][0]:.1f}" == expected == "21.3"


def test_jax_on_cpu(shared_output):
    annotations = "SELECT DISTINCT name FROM ops WHERE category = 'annotation' AND run = 'healthy'"
    assert query(shared_output, annotations) == [("load_batch",)]
    assert query(
        shared_output,
        """SELECT DISTINCT module, category, occurrences FROM ops
           WHERE run = 'healthy' AND name = 'all-reduce.3'""",
    ) == [("jit_train_step(4)", "all-reduce", 21)]
    waits = """SELECT host, round(median(collective_ps) / 1e9) FROM steps
               WHERE run = 'slow-input' GROUP BY host ORDER BY 2 LIMIT 1"""
    assert query(shared_output, waits) == [("worker-2", pytest.approx(17, abs=2))]


def test_the_runtimes_spans_are_not_taken_for_annotations(shared_output):
    found = (
        "SELECT DISTINCT run, name FROM ops WHERE category = 'annotation' AND name <> 'load_batch'"
    )
    assert query(shared_output, found) == []


def test_every_instant_of_a_step_has_one_class(shared_output):
    assert query(
        shared_output,
        """SELECT bool_and(compute_ps + collective_ps + idle_ps = duration_ps
                           AND least(compute_ps, collective_ps, idle_ps, gap_ps) >= 0),
                  count(DISTINCT run) FROM steps""",
    ) == [(True, 9)]
