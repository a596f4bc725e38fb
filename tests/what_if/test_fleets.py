"""Gains across many hosts, against a simulator that shares no code with the replay."""

import pytest

from tests.support.commands import query
from tests.support.jobs import ingest
from tests.support.simulator import LAYOUTS, Cause, Design, Job
from xfleet import limits
from xfleet.fleet import Fleet, what_if


def with_a_straggler(folder, design, kind):
    cause, gain_ms = Cause.planted(design, kind)
    Job(design, [cause]).write(folder / "run")
    return ingest(folder), f"host-{cause.workers[0] // design.devices:03}", gain_ms


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["slow_host", "slow_device", "outlier_step"])
@pytest.mark.parametrize("most_hosts", [64, 8])
def test_the_gain_of_a_straggler(tmp_path, monkeypatch, layout, kind, most_hosts):
    monkeypatch.setattr(limits, "REPLAYED_HOSTS", most_hosts)
    design = Design(3, layout, 32, devices=2 if kind == "slow_device" else 1)
    output, host, gain_ms = with_a_straggler(tmp_path, design, kind)
    sql = "SELECT hosts, gain_ms, evidence->>'$.gain.how' FROM findings"
    ((hosts, predicted_ms, how),) = query(output, f"{sql} WHERE kind = '{kind}'")
    assert (hosts, predicted_ms) == ([host], pytest.approx(gain_ms, rel=0.15))
    assert how, "the graph did not price it"


def test_a_host_that_is_not_replayed_can_still_be_asked_about(tmp_path, monkeypatch):
    design = Design(1, "data", 32)
    Job(design).write(tmp_path / "run")
    monkeypatch.setattr(limits, "REPLAYED_HOSTS", 8)
    fleet, hosts = Fleet(ingest(tmp_path)), [f"host-{number:03}" for number in range(32)]

    def gain_ms(factor, *hosts):
        return what_if(fleet, "run", scale={"fusion.1": factor}, hosts=hosts).rows[0].gain_ms

    assert gain_ms(0.5) == gain_ms(0.5, *hosts) == pytest.approx(12.5, rel=0.1)
    for host in hosts:
        assert gain_ms(0.5, host) < 1
        assert gain_ms(2, host) == pytest.approx(-25, rel=0.2)
