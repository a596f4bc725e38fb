"""The one pass over a run's ops, against plain SQL on the views."""

import shutil

import numpy as np
import pytest

from tests.support.commands import put, query, xfleet
from tests.support.spaces import MS, event, line, plane, space
from xfleet.fleet import Fleet, diff_runs

PER_STEP = """
    WITH per_host AS (
        SELECT name, role, step, host, if(role = 'collective', min(exposed_ps), max(exposed_ps)) ps
        FROM step_ops SEMI JOIN (FROM steps WHERE is_complete) USING (run, host, step)
        WHERE run = 'b' GROUP BY name, role, step, host
    )
    SELECT name, sum(ps) / 8e9 FROM (
        SELECT name, if(role = 'collective', min(ps), sum(ps) / 3) AS ps FROM per_host
        GROUP BY name, role, step
    ) GROUP BY name
"""


def write_run(folder, seed):
    """Each device has ops of its own, and each op is missing from some of the middle steps."""
    random = np.random.default_rng(seed)
    for host in range(3):
        devices = []
        for device in range(2):
            names = [*(f"dot.{n}" for n in random.permutation(12)[:9]), "all-reduce.1"]
            steps = [event("train", 20 * MS * n, 20 * MS, step_num=n) for n in range(8)]
            ops = [
                event(name, (20 * n + 2 * at) * MS, int(MS * random.uniform(0.9, 1)), source=name)
                for n in range(8)
                for at, name in enumerate(names)
                if n in (0, 7) or random.random() > 0.05
            ]
            lines = line(*steps, name="Steps"), line(*ops, id=2, name="XLA Ops")
            sources = {name: {"source": name} for name in names}
            devices.append(plane(f"/device:TPU:{device}", *lines, id=device, constants=sources))
        put(folder / f"host-{host}.xplane.pb", space(*devices))


@pytest.mark.parametrize("row_group_bytes", [1, 8 << 20])
def test_explain_and_diff_have_what_the_rows_add_up_to(tmp_path, monkeypatch, row_group_bytes):
    monkeypatch.setattr("xfleet.store._writing._ROW_GROUP_BYTES", row_group_bytes)
    monkeypatch.setattr("xfleet.run._rows._ROWS_IN_A_BATCH", row_group_bytes)
    for seed, run in enumerate("ab"):
        write_run(tmp_path / "in" / run, seed)
    xfleet("run", tmp_path / "in", "--output", out := tmp_path / "out")
    assert query(out, "SELECT count(*) FROM steps WHERE is_complete") == [(2 * 3 * 2 * 8,)]

    mean = "SELECT name, sum(exposed_ps) / 48e9 FROM step_ops WHERE run = 'b' GROUP BY name"
    stored = dict(query(out, "SELECT source, cost_ms FROM sources WHERE run = 'b'"))
    assert stored == pytest.approx(dict(query(out, mean)), abs=1e-6)

    expected = dict(query(out, PER_STEP))
    shutil.rmtree(out / "tables/step_ops")  # A question does not read the largest table.
    rows = diff_runs(Fleet(out), "a", "b", overall=True).rows
    found = {row.name: row.run_ms for row in rows if row.run_ms and row.category != "remainder"}
    assert found == pytest.approx(expected, abs=1e-6)
