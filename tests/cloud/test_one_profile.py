import pytest

from tests.support.commands import SAMPLE_PROFILE
from xfleet import BadInputError
from xfleet.measures import measure_profile
from xfleet.readers import read_profile


def test_one_profile_is_read_from_a_bucket(bucket):
    url = f"{bucket.root}/logs/w.xplane.pb"
    with pytest.raises(BadInputError, match="there is no such file"):
        read_profile(url, bucket.flags)
    bucket.folder.storage.write_once(url, SAMPLE_PROFILE.read_bytes())
    expected = measure_profile(read_profile(SAMPLE_PROFILE))["ops"]
    assert measure_profile(read_profile(url, bucket.flags))["ops"] == expected
