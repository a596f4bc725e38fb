"""The verdicts on simulated jobs. `python -m benchmarks.stragglers` tries far more of them."""

import numpy as np
import pytest
from scipy.special import bdtrc

from benchmarks.stragglers import alarms, outcome
from tests.support.fleets import work_times
from tests.support.simulator import KINDS, LAYOUTS, Cause, Design, Job
from xfleet.lockstep import Recording, Spans, judge
from xfleet.lockstep._arrays import binomial_tail
from xfleet.lockstep._lateness import fast_few


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_cause_that_costs_a_tenth_is_named_and_priced(kind):
    first = 20 * KINDS.index(kind)
    outcomes = [outcome(Design.drawn(seed, kind), kind) for seed in range(first, first + 20)]
    _, priced, others_blamed = np.sum(outcomes, axis=0)
    assert (priced >= 18, others_blamed) == (True, 0)


@pytest.mark.slow
def test_healthy_jobs_have_no_firm_finding():
    assert sum(alarms(Design.drawn(seed))[0] for seed in range(100)) < 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("states_groups", [False, True])
def test_all_is_matched_and_the_clocks_and_the_step_come_back(layout, states_groups):
    job = Job(Design(1, layout, 32, devices=2, steps=6, states_groups=states_groups))
    found = judge(job.recording())
    assert found.meetings.is_matched.all()
    # Groups that end together are taken for one, unless the profile tells them apart.
    ahead, error = job.clock_ahead[::2] - job.clock_ahead[0], 0.02 if states_groups else 0.2
    assert found.meetings.offsets == pytest.approx(ahead, abs=error)
    assert found.replayed_ms == pytest.approx(job.step_ms, rel=0.002)


def test_several_causes_at_once():
    design = Design(3, "pipeline", 32)
    causes = [
        Cause("slow_group", tuple(range(24, 32)), 0.4),
        Cause("slow_host", (9,), 0.7),
        Cause("slow_link", (2, 10), 0.5),
        Cause("outlier_step", (20,), 0.5),
    ]
    holdups = judge(Job(design, causes).recording()).holdups
    assert {(each.kind, tuple(each.workers)) for each in holdups} == {
        (cause.kind, cause.workers) for cause in causes
    }


@pytest.mark.parametrize("has_one_kernel", [False, True])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("slow_group", Cause("slow_group", (8, 9, 10, 11), 0.5)),
        ("slow_host", Cause("slow_host", (5,), 0.5)),
        ("slow_group", Cause("slow_host", (0, 1, 2, 3), 1, variant=2)),  # The first stage's input.
    ],
)
def test_the_stages_of_a_pipeline(has_one_kernel, kind, cause):
    design = Design(1, "pipeline", 16, has_one_kernel=has_one_kernel)
    job = Job(design, [cause])
    (found,) = judge(job.recording()).holdups
    assert (found.kind, tuple(found.workers)) == (kind, cause.workers)
    assert found.gain_ms == pytest.approx(
        job.step_ms - Job(design, [cause.repaired()]).step_ms, rel=0.2
    )


def test_groups_that_end_together_but_for_a_step_or_two():
    design = Design(53, "fsdp", 64, devices=4)
    (found,) = judge(Job(design, [Cause("imbalance", (), 0.2)]).recording()).holdups
    assert found.kind == "imbalance"


def test_a_stall_tells_two_groups_apart_that_otherwise_end_together():
    job = Job(Design(14, "data", 4), [Cause("outlier_step", (2,), 0.25)])
    found = judge(job.recording())
    assert found.meetings.is_matched.all()
    assert [(each.kind, *each.workers) for each in found.holdups] == [("outlier_step", 2)]


def test_two_slow_hosts_each_cost_much_though_fixing_one_gains_little():
    design, cause = Design(0, "data", 8), Cause("slow_host", (1, 6), 0.3)
    truth = Job(design, [cause]).step_ms - Job(design).step_ms
    holdups = judge(Job(design, [cause]).recording()).holdups
    assert sorted(tuple(each.workers) for each in holdups) == [(1,), (6,)]
    assert [each.cost_ms for each in holdups] == pytest.approx([truth] * 2, rel=0.15)
    assert max(each.gain_ms for each in holdups) < truth / 5


def test_a_suspect_that_is_not_replayed_has_no_gain(monkeypatch):
    monkeypatch.setattr("xfleet.thresholds.MOST_REPLAYED", 1)
    holdups = judge(
        Job(Design(0, "data", 8), [Cause("slow_host", (1, 6), 0.3)]).recording()
    ).holdups
    assert sorted(each.gain_ms is None for each in holdups) == [False, True]


def late_in(work, traced=True):
    """For a job of which only the totals of each step are known."""
    waits, none = work.max(axis=0) + 5 - work, np.zeros(work.shape)
    blocked, idle = (waits, none) if traced else (none, waits)
    hosts = np.arange(len(work))
    found = judge(Recording(hosts, none[:, 0], work, blocked, idle, none, [], Spans.none()))
    return {int(each.workers[0]): each.is_firm for each in found.holdups}


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [3, 4, 8, 64, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("traced", [True, False])
def test_a_host_that_is_a_tenth_slower_is_found_and_false_alarms_are_rare(hosts, traced):
    seeds = range(100)
    found = [s % hosts in late_in(work_times(s, hosts, 30, s % hosts), traced) for s in seeds]
    healthy = [late_in(work_times(1000 + s, hosts, 30), traced) for s in seeds]
    assert sum(found) >= 95
    assert sum(map(bool, healthy)) < 5


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.02, 0.03])
@pytest.mark.parametrize("hosts", [4, 8, 64])
def test_hosts_that_differ_anyway_are_seldom_blamed_firmly(hosts, spread):
    runs = (late_in(work_times(seed, hosts, 30, host_spread=spread)) for seed in range(200))
    assert sum(any(late.values()) for late in runs) < 4


@pytest.mark.parametrize("hosts", [3, 8, 64])
def test_a_healthy_job_seldom_has_a_host_that_seems_fast(hosts):
    one_role, same_work = np.zeros(hosts, int), lambda *_: 0
    found = (fast_few(work_times(seed, hosts, 20), one_role, same_work) for seed in range(200))
    leads_ms = [few.lead_ms for few in found if few]
    assert len(leads_ms) < 0.04 * 200  # The chance that a tentative verdict allows.
    assert sum(lead > 5 for lead in leads_ms) < 2  # Which would stop a gate at 5%.


def test_a_few_long_stalls_and_several_slow_hosts():
    work = work_times(0, 4, 30)
    assert sorted(late_in(work * [[1], [1.3], [1], [1.3]])) == [1, 3]
    work[2, ::10] += 400
    assert late_in(work) == {2: True}


def test_a_host_is_not_late_by_less_than_its_peers_differ():
    work = work_times(0, 4, 30, host_spread=0)
    assert late_in(work + np.array([[0], [-20], [12], [2]])) == {}
    assert list(late_in(work + np.array([[0], [-20], [40], [2]]))) == [2]


@pytest.mark.parametrize(("hosts", "fast"), [(5, 2), (8, 2), (8, 3), (16, 4), (64, 20), (256, 64)])
@pytest.mark.parametrize("slowdowns", [(1.2, 1.2), (1.3, 2)], ids=["alike", "various"])
def test_where_most_are_slow_the_fast_group_is_the_reference(hosts, fast, slowdowns):
    for seed in range(5):
        work = work_times(seed, hosts, 20)
        work[fast:] *= np.linspace(*slowdowns, hosts - fast)[:, None]
        assert late_in(work) == dict.fromkeys(range(fast, hosts), True)


@pytest.mark.parametrize(("hosts", "fast"), [(4, 1), (8, 1), (16, 3)])
def test_too_few_fast_ones_are_no_reference(hosts, fast):
    work = work_times(0, hosts, 20)
    work[fast:] *= 1.3
    assert late_in(work) == {}


@pytest.mark.parametrize("layout", ["data", "fsdp"])
def test_five_slow_hosts_of_eight_are_priced(layout):
    design, cause = Design(0, layout, 8), Cause("slow_host", (0, 2, 3, 5, 6), 0.3)
    truth = Job(design, [cause]).step_ms - Job(design).step_ms
    holdups = judge(Job(design, [cause]).recording()).holdups
    assert sorted(int(worker) for each in holdups for worker in each.workers) == [*cause.workers]
    assert [each.cost_ms for each in holdups] == pytest.approx([truth] * 5, rel=0.2)


@pytest.mark.parametrize("trials", [1, 20, 900, 200_000])
def test_the_binomial_tail_is_scipys(trials):
    random = np.random.default_rng(trials)
    rate = 10 ** random.uniform(-5, -0.01, 30)
    least = (trials * rate + random.uniform(0, 6, 30) * np.sqrt(trials * rate)).astype(int)
    least = least.clip(1, trials)
    expected = bdtrc(least - 1, trials, rate)
    assert binomial_tail(least, trials, rate) == pytest.approx(expected, rel=1e-5)
