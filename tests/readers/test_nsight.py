"""What is made of real exports of Nsight Systems, against plain SQL on the same files."""

import json
from collections import Counter

import numpy as np
import pytest

from tests.support import captures
from tests.support.commands import ROOT, query, xfleet
from tests.support.nsight import (
    CALLS,
    COPIES,
    EVENT_TABLES,
    KERNELS,
    ONE_PROCESS,
    RECORDINGS,
    TWO_PROCESSES,
    edited,
    select,
)
from xfleet import BadInputError, limits
from xfleet.fleet import Fleet, explain_run, what_if
from xfleet.readers import read_profile

PAIR = ["mfu-2gpu-before", "mfu-2gpu-after"]
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
TIMED = (*EVENT_TABLES, "PROFILER_OVERHEAD")
OWN = sorted(str(path.relative_to(RECORDINGS)) for path in RECORDINGS.rglob("*.gz"))


def job(output, logs, *flags):
    done = captures.job(logs, output, "--events", *flags)
    assert done.status == 0, done.err
    return output


@pytest.fixture(scope="module")
def pair(shared, tmp_path_factory):
    return job(tmp_path_factory.mktemp("pair"), shared / "nsight")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return job(tmp_path_factory.mktemp("own"), RECORDINGS)


@pytest.fixture
def after(tmp_path):
    """The output for a recording after some SQL, as the run `logs`."""

    def output_after(script, source=ONE_PROCESS):
        export = edited(source, tmp_path / "logs/report.sqlite", script)
        return job(tmp_path / "out", export, "--no_report")

    return output_after


def findings(output, run):
    return explain_run(Fleet(output), run).findings


def covered(start, end):
    order = np.argsort(start)
    start, end = start[order], np.maximum.accumulate(end[order])
    return int((end - np.maximum(start, np.append(0, end[:-1]))).clip(0).sum())


def spans(plane, is_chosen):
    chosen = np.array([is_chosen(kind.name) for kind in plane.kinds])[plane.kind]
    start = plane.start_ps[chosen] // 1000
    return start, start + plane.duration_ps[chosen] // 1000


@pytest.mark.parametrize("run", PAIR)
def test_counts_and_times_of_the_pair(shared, pair, run):
    expected = json.loads((shared / "nsight" / run / "expected.json").read_text())
    ours = f"WHERE run = '{run}'"
    clocks = query(pair, f"SELECT status, wall_clock_ns FROM files {ours}")
    assert clocks == [("ok", expected["start_epoch_ns"])] * 2

    def total(pattern, view="kernels", count="occurrences", time="total_ps"):
        sums = f"sum({count})::BIGINT, (sum({time}) // 1000)::BIGINT"
        return query(pair, f"SELECT {sums} FROM {view} {ours} AND {pattern}")[0]

    is_kernel = "name NOT LIKE 'Mem%'"
    assert total(is_kernel) == (expected["kernels"], expected["kernel_ns"])
    for number, device in expected["devices"].items():
        found = total(f"{is_kernel} AND device = '/device:GPU:{number}'")
        assert found == (device["kernels"], device["kernel_ns"])
    for kernel in expected["top_kernels"]:
        found = total(rf"regexp_matches(name, '(^|::| ){kernel['name']}($|[<(])')")
        assert found == (kernel["calls"], kernel["ns"])
    for copy in expected["copies"]:
        name = f"Memcpy % ({copy['source']} -> {copy['destination']})"
        assert total(f"name ILIKE '{name}'") == (copy["count"], copy["ns"])
    (syncs,) = expected["syncs"].values()
    found = total("name = 'cudaStreamSynchronize'", "events", "1", "duration_ps")
    assert found == (syncs["calls"], syncs["ns"])
    roles = total("role = 'collective'", "ops")
    assert roles[1] == expected["communication_ns"]


@pytest.mark.parametrize("run", PAIR)
def test_the_timelines_of_the_pair(shared, run):
    expected = json.loads((shared / "nsight" / run / "expected.json").read_text())
    planes = read_profile(shared / "nsight" / run / expected["file"]).planes
    by_op, ranges, unlaunched = Counter(), 0, 0
    for host, gpu in zip(planes[::2], planes[1::2], strict=True):
        device = expected["devices"][gpu.name[-1]]
        start, end = spans(gpu, bool)
        compute = covered(*spans(gpu, lambda name: not name.startswith(("Mem", "nccl"))))
        kernels = covered(*spans(gpu, lambda name: not name.startswith("Mem")))
        assert end.max() - start.min() == device["span_ns"]
        assert compute == device["compute_ns"]
        assert kernels - compute == device["exposed_communication_ns"]
        assert covered(start, end) - kernels == device["exposed_copies_and_memsets_ns"]
        assert device["span_ns"] - covered(start, end) == device["idle_ns"]
        for kind, ps in zip(gpu.kinds, np.bincount(gpu.kind, gpu.duration_ps), strict=True):
            by_op[kind.label("cpu_op")] += int(ps) // 1000
        is_range = [k.constants["cat"] not in ("cuda_runtime", "overhead") for k in host.kinds]
        ranges += np.array(is_range)[host.kind].sum()
        is_kernel = np.array([k.constants["cat"] == "kernel" for k in gpu.kinds])[gpu.kind]
        ids = [plane.integers("correlation_id", slice(None)) for plane in (gpu, host)]
        unlaunched += (is_kernel & ~np.isin(*ids)).sum()
    theirs = expected["kernel_ns_by_innermost_range_of_domain_0"]
    assert {name: by_op[name] for name in theirs} == theirs
    assert (ranges, unlaunched) == (expected["nvtx_ranges"], expected["kernels_without_launch"])


def test_explain_names_the_stream_syncs_of_the_first(pair):
    (sync,) = (each for each in findings(pair, PAIR[0]) if each.kind == "sync")
    assert "`cudaStreamSynchronize`, called by `aten::to`" in sync.text and sync.gain_ms > 1


def test_a_module_whose_activations_are_checkpointed_saves_no_checkpoint(pair):
    activities = {name for (name,) in query(pair, "SELECT activity FROM budgets")}
    assert "dispatch" in activities and not activities & {"checkpoint", "input"}


def test_a_window_with_fewer_layers_is_not_faster(shared, pair):
    said = xfleet("diff", pair, *PAIR).err
    assert "%): slower." in said and "faster" not in said and "has no step markers" in said
    for run, ms in query(pair, "SELECT run, step_ms FROM runs"):
        expected = json.loads((shared / "nsight" / run / "expected.json").read_text())
        assert ms == pytest.approx(expected["median_layer_period_ns"]["0"] / 1e6, rel=0.01)


@pytest.mark.parametrize("name", OWN)
def test_every_piece_of_work_is_counted_once(own, name):
    there = {table for (table,) in select(RECORDINGS / name, "SELECT name FROM sqlite_master")}
    tables = there & {*EVENT_TABLES[:1], *EVENT_TABLES[2:4], GRAPHS}
    rows = " UNION ALL ".join(f"SELECT end - start AS ns FROM {table}" for table in tables)
    theirs = select(RECORDINGS / name, f"SELECT count(*), sum(ns) * 1000 FROM ({rows})")
    files = f"SELECT run, host FROM files WHERE path LIKE '%/{name}%'"
    sums = "sum(occurrences)::BIGINT, sum(total_ps)::BIGINT"
    assert query(own, f"SELECT {sums} FROM kernels JOIN ({files}) USING (run, host)") == theirs


def test_steps_are_found_with_marks_and_without(own):
    found = query(own, "SELECT DISTINCT run, step_name, source FROM all_steps WHERE is_main_kind")
    by_run = {run: tuple(rest) for run, *rest in found}
    assert by_run["torch-node"] == by_run["jax-sync/before"] == ("iteration", "markers")
    assert by_run["torch-functions"] == ("train", "markers")  # By its optimizer.
    assert by_run["jax-graphs"] == by_run["jax-nodes"] == ("jit_train_step", "module executions")
    assert by_run["torch-plain"] == ("step", "repetition")
    numbers = query(own, "SELECT step FROM steps WHERE run = 'torch-sync/before' ORDER BY 1")
    assert numbers == [(step,) for step in range(4, 12)]


def test_the_same_job_gives_the_same_answer_as_under_kineto(own, tmp_path):
    kineto = job(tmp_path, ROOT / "tests/data/gpu-fixes/torch-sync/before")
    sql = """SELECT name, phase, sum(executions)::BIGINT, sum(flops)::BIGINT, sum(total_ps)::BIGINT
        FROM op_calls WHERE run LIKE '{}' AND name LIKE 'aten::%mm' GROUP BY ALL ORDER BY ALL"""
    ours, theirs = query(own, sql.format("torch-sync/before")), query(kineto, sql.format("%"))
    assert [row[:4] for row in ours] == [row[:4] for row in theirs] and len(ours) == 2
    assert [row[4] for row in ours] == pytest.approx([row[4] for row in theirs], rel=0.02)
    kinds = [
        [f.kind for f in findings(*at)] for at in [(own, "torch-sync/before"), (kineto, "before")]
    ]
    assert sorted(kinds[0]) == sorted(kinds[1]) and kinds[0][0] == kinds[1][0]
    devices = "SELECT DISTINCT kind, peak_flops, capacity_bytes FROM devices"
    assert query(own, devices) == query(kineto, devices)


def test_shapes_with_no_types_give_flops_but_no_bytes(own):
    sql = """SELECT shapes, flops // executions, bytes_accessed, dtype FROM op_calls
        WHERE run = 'torch-sync/before' AND name = 'aten::addmm'"""
    shapes = "[[4096], [8192, 4096], [4096, 4096]]"
    assert query(own, sql) == [(shapes, 2 * 8192 * 4096 * 4096, None, None)]


def test_scopes_are_the_ranges_that_were_open_at_the_launch(own):
    sql = "SELECT DISTINCT name, scope, phase FROM op_calls WHERE run = 'torch-kernel/before'"
    assert set(query(own, sql)) >= {
        ("aten::addmm", "forward/mlp", "forward"),
        ("aten::mm", "backward", "backward"),
        ("aten::sort", "rank_scores", "forward"),  # And not CUB's own range inside it.
        ("aten::_foreach_add_", "Optimizer.step#SGD.step", "optimizer"),
    }


def test_with_no_ops_nothing_says_which_pass_a_kernel_is_of(own):
    assert query(own, "SELECT DISTINCT phase FROM op_calls WHERE run = 'torch-plain'") == [(None,)]


def test_xlas_ranges_give_modules_ops_and_scopes(own):
    sql = """SELECT DISTINCT module, scope FROM ops
        WHERE run = 'jax-sync/before' AND name LIKE 'gemm_fusion_dot_general.%'"""
    assert query(own, sql) == [("jit_train_step(3316)", "jit(train_step)/mlp")]


def test_jaxs_wait_for_a_result_is_inferred_only_where_there_is_one(own):
    sql = "SELECT run, count(*) FROM events WHERE name LIKE '%(inferred)' GROUP BY run"
    waits = {"jax-sync/before": 8, "jax-sync/after": 1, "jax-graphs": 8, "jax-nodes": 8}
    assert dict(query(own, sql)) == waits
    (faster,) = what_if(Fleet(own), "jax-sync/before", scale={"kernels": 0.5}).rows
    assert faster.gain_ms == pytest.approx(3.1 / 2, rel=0.1)
    assert "hidden_waits" in [each.reason for each in findings(own, "jax-sync/after")]


def test_a_whole_graph_is_work_and_a_doubt(own):
    compute = "SELECT avg(compute_ps) FROM steps WHERE run = '{}'"
    whole, nodes = (
        query(own, compute.format(r))[0][0] for r in ("torch-graphs/after", "torch-nodes")
    )
    assert whole == pytest.approx(nodes, rel=0.05)
    assert "whole_graphs" in [each.reason for each in findings(own, "torch-graphs/after")]
    assert "whole_graphs" not in [each.reason for each in findings(own, "torch-nodes")]


@pytest.mark.parametrize(
    ("run", "host"), [("torch-node", "report-process1"), ("torch-ranks", "rank1")]
)
def test_the_straggler_is_found_in_one_file_and_in_a_file_each(own, run, host):
    first = findings(own, run)[0]
    assert (first.kind, first.hosts, first.cause) == ("slow_host", [host], "tokenize")
    assert first.gain_ms == pytest.approx(20, rel=0.05)


def test_no_advice_is_for_another_profiler(own):
    advice = " ".join(text for (text,) in query(own, "SELECT coalesce(advice, '') FROM findings"))
    assert "NVTX range" in advice and "emit_nvtx" in advice
    assert not [w for w in ("with_stack", "schedule", "Annotation", "mark_kernels") if w in advice]


def renamed(old, new):
    return f"UPDATE NVTX_EVENTS SET text = {new} WHERE text LIKE '{old}';"


NO_OPS = "DELETE FROM NVTX_EVENTS WHERE text LIKE '%op_id%';"
STEPS = "SELECT step_name, count(*) FROM all_steps WHERE source = 'markers' GROUP BY 1"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("'Step ' || substr(text, 11)", "Step"),
        ("'train_step'", "train_step"),
        ("'iter_' || substr(text, 11)", "iter"),
        ("'batch #' || substr(text, 11)", "batch"),
        ("'ProfilerStep#' || substr(text, 11)", "ProfilerStep"),
        ("'[Executor] _forward_step ' || start || ': 0 ctx reqs, 4 gen reqs'", "decode"),
    ],
)
def test_names_of_step_marks(after, name, kind):
    assert query(after(NO_OPS + renamed("iteration %", name)), STEPS) == [(kind, 8)]


def test_a_step_mark_may_be_a_range_that_does_not_nest(after):
    output = after("UPDATE NVTX_EVENTS SET eventType = 60 WHERE text LIKE 'iteration %'")
    assert query(output, STEPS) == [("iteration", 8)]


@pytest.mark.parametrize("name", ["step", "batch", "train_iter"])
def test_a_range_that_holds_little_of_the_work_is_no_step(after, name):
    script = renamed("loss", f"'{name}'") + "DELETE FROM NVTX_EVENTS WHERE text LIKE 'iteration%';"
    assert query(after(NO_OPS + script), STEPS) == []


def test_a_users_range_is_an_op_and_a_scope(after):
    output = after(NO_OPS + renamed("loss", "'loss, in fp32'"))
    sql = "SELECT scope, executions FROM op_calls WHERE name = 'loss, in fp32'"
    assert query(output, sql) == [("forward/loss, in fp32", 16)]


def test_a_range_with_many_different_kernels_is_only_a_scope(after):
    script = "DELETE FROM NVTX_EVENTS WHERE text LIKE 'iteration%' IS NOT 1;"
    source = RECORDINGS / "torch-kernel/before/report.sqlite.gz"
    output = after(script + renamed("iteration %", "'loop'"), source)
    assert query(output, "SELECT op FROM kernels WHERE op != name") == []
    assert query(output, "SELECT DISTINCT scope FROM op_calls WHERE scope NOT NULL") == [("loop",)]


TOTALS = "SELECT name, op, occurrences, total_ps FROM kernels WHERE run LIKE '{}' ORDER BY ALL"


@pytest.mark.parametrize(
    "script",
    [
        """INSERT INTO StringIds SELECT rowid + 100000, text FROM NVTX_EVENTS;
        UPDATE NVTX_EVENTS SET textId = rowid + 100000, text = NULL""",
        "ALTER TABLE NVTX_EVENTS DROP COLUMN textId; ALTER TABLE NVTX_EVENTS DROP COLUMN domainId",
        f"ALTER TABLE {KERNELS} DROP COLUMN gridX; ALTER TABLE {KERNELS} DROP COLUMN shortName",
        "DROP TABLE TARGET_INFO_GPU; DROP TABLE TARGET_INFO_SESSION_START_TIME;"
        "DROP TABLE TARGET_INFO_SYSTEM_ENV; DROP TABLE ThreadNames; DROP TABLE PROFILER_OVERHEAD",
        f"CREATE INDEX by_time ON {KERNELS} (globalPid, end); PRAGMA journal_mode = WAL",
        *(
            "".join(f"UPDATE {t} SET start = start + {ns}, end = end + {ns};" for t in TIMED)
            for ns in (-50_000_000, "(SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME)")
        ),
    ],
    ids=["text ids", "no domains", "no grids", "few tables", "indexed", "negative", "since 1970"],
)
def test_other_versions_and_settings_give_the_same(own, after, script):
    output = after(script)
    assert query(output, TOTALS.format("%")) == query(own, TOTALS.format("torch-sync/before"))
    assert query(output, "SELECT status, warnings FROM files") == [("ok", [])]
    assert query(output, STEPS) == [("iteration", 8)]


def test_kernels_with_no_launch_are_kept(own, after):
    sql = "SELECT sum(total_ps)::BIGINT FROM kernels WHERE run LIKE '{}'"
    output = after(f"DROP TABLE {CALLS}; DROP TABLE NVTX_EVENTS")
    assert query(output, sql.format("%")) == query(own, sql.format("torch-sync/before"))


def test_a_process_may_drive_several_gpus_and_number_them_its_own_way(after):
    output = after(f"""
        UPDATE {KERNELS} SET deviceId = correlationId % 2;
        INSERT INTO TARGET_INFO_GPU (vmId, id, name) VALUES (0, 5, 'NVIDIA A100-SXM4-80GB');
        INSERT INTO TARGET_INFO_CUDA_DEVICE SELECT 5, 1, pid FROM TARGET_INFO_CUDA_DEVICE""")
    assert query(output, "SELECT host, machine, device, kind FROM devices ORDER BY ALL") == [
        ("report", "host", "/device:GPU:0", "NVIDIA H100 80GB HBM3"),
        ("report", "host", "/device:GPU:1", "NVIDIA A100-SXM4-80GB"),
    ]


def test_what_is_left_out_is_counted(after):
    output = after(f"""
        UPDATE {KERNELS} SET start = 0 WHERE rowid = 1;
        UPDATE {COPIES} SET end = start - 1 WHERE rowid = 1;
        UPDATE {CALLS} SET start = 9e18, end = 9e18 WHERE rowid = 2;
        UPDATE NVTX_EVENTS SET end = NULL WHERE text = 'iteration 11'""")
    ((warnings,),) = query(output, "SELECT warnings FROM files")
    assert warnings == [
        "it leaves out 3 events with impossible times",
        "it leaves out 1 NVTX range that never ended",
    ]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            f"DELETE FROM {KERNELS}; DELETE FROM {COPIES}; DELETE FROM {EVENT_TABLES[3]}",
            "no_device_ops",
        ),
        ("UPDATE DIAGNOSTIC_EVENT SET text = 'Error when processing events: x'", "lost_events"),
    ],
)
def test_an_export_that_lacks_its_work_gets_no_verdict(after, script, reason):
    assert reason in [each.reason for each in findings(after(script), "logs")]


def second_process(rows, delay_ns=0):
    """A script that adds one, with the first rows of each table."""
    return "".join(
        f"""CREATE TEMP TABLE more AS SELECT * FROM {table} LIMIT {rows};
        UPDATE more SET {owner} = {owner} - (1 << 24), start = start + {delay_ns},
            end = end + {delay_ns};
        INSERT INTO {table} SELECT * FROM more; DROP TABLE more;"""
        for table, owner in {KERNELS: "globalPid", CALLS: "globalTid"}.items()
    )


@pytest.mark.parametrize(("rows", "delay_ns"), [(1, 0), (33, 0), (250, 60 * 10**9)])
def test_a_helper_or_a_later_program_is_counted_but_not_judged(own, after, rows, delay_ns):
    output = after(second_process(rows, delay_ns))
    found = findings(output, "logs")
    (doubt,) = (each for each in found if each.reason == "side_process")
    alone = findings(own, "torch-sync/before")
    assert [(f.kind, f.cost_ms) for f in found if f.kind != "doubt"] == [
        (f.kind, f.cost_ms) for f in alone
    ]
    sql = f"SELECT sum(occurrences)::INT FROM kernels WHERE host = '{doubt.hosts[0]}'"
    assert query(output, sql) == [(rows,)]


def test_a_rank_whose_kernels_were_lost_is_still_a_host(after):
    second = f"(SELECT max(globalPid) FROM {KERNELS})"
    output = after(f"DELETE FROM {KERNELS} WHERE globalPid = {second}", TWO_PROCESSES)
    doubts = [each for each in findings(output, "logs") if each.reason == "no_device_ops"]
    assert [each.hosts for each in doubts] == [["report-process1"]]


def test_an_event_long_after_the_others_of_its_table_is_kept(after):
    output = after(f"UPDATE {COPIES} SET start = start + 1e12, end = end + 1e12 WHERE rowid = 1")
    copies = "SELECT sum(occurrences)::INT FROM kernels WHERE name LIKE 'Memcpy%'"
    assert query(output, copies) == [(16,)]


def test_missing_names_are_counted(after):
    output = after(f"DELETE FROM StringIds WHERE id = (SELECT min(nameId) FROM {CALLS})")
    assert query(output, "SELECT warnings FROM files") == [(["its table StringIds lacks 1 name"],)]


def test_odd_texts_stay_text(after):
    odd = "'a' || char(31) || 'b ' || CAST(x'ff' AS TEXT)"
    output = after(renamed("mlp", odd) + renamed("loss", "NULL") + renamed("backward", "'a:#3#'"))
    names = {name for (name,) in query(output, "SELECT DISTINCT name FROM events")}
    assert names >= {"a b \ufffd", "(no name)", "a:#3#"}


def test_read_profile_gives_every_process_or_one():
    host, gpu = "/host:CPU", "/device:GPU:0"
    both, second = (read_profile(f"{TWO_PROCESSES}{end}").planes for end in ("", "#process1"))
    assert [plane.name for plane in both] == [host, gpu, host, gpu]
    assert [p.start_ps.tolist() for p in both[2:]] == [p.start_ps.tolist() for p in second]
    with pytest.raises(BadInputError, match="it has no process 2"):
        read_profile(f"{TWO_PROCESSES}#process2")


@pytest.mark.parametrize(
    ("column", "unit", "message"),
    [("globalPid", 1 << 24, "more than 128 processes"), ("deviceId", 1, "more than 128 GPUs")],
)
def test_the_limits_on_processes_and_gpus(tmp_path, column, unit, message):
    def spread_over(count):
        script = f"UPDATE {KERNELS} SET {column} = {column} + rowid % {count} * {unit}"
        return read_profile(edited(ONE_PROCESS, tmp_path / "report.sqlite", script))

    assert sum(plane.name.startswith("/device") for plane in spread_over(128).planes) == 128
    with pytest.raises(BadInputError, match=message):
        spread_over(129)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("NAMES", 20, "than 20 names"),
        ("LINES", 1, "than 1 threads"),
        ("FILE_BYTES", 9, "size limit"),
    ],
)
def test_the_other_limits(monkeypatch, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(BadInputError, match=message):
        read_profile(ONE_PROCESS)


def test_a_ranges_text_is_cut_at_the_limit(tmp_path):
    script = renamed("mlp", "printf('%.100000c', 'x')")
    host = read_profile(edited(ONE_PROCESS, tmp_path / "report.sqlite", script)).planes[0]
    assert "x" * limits.NVTX_LETTERS in host.kinds.names
