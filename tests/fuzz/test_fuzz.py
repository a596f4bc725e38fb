import pytest

from tests.fuzz.target import fuzz


@pytest.mark.slow
def test_a_short_seeded_pass():
    tried, accepted = fuzz(seed=1, keep_going=lambda tried: tried < 1500)
    assert tried / 4 < accepted < tried
