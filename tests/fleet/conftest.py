import pytest

from tests.support.commands import ROOT, xfleet


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """Real runs from scripts/record_fleet.py. Where one host is at fault, it is worker-2."""
    output = tmp_path_factory.mktemp("faults")
    assert xfleet("run", ROOT / "tests/data/faults", "--output", output, "--events").status == 0
    return output
