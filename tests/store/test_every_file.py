"""Any one file of the folder may be lost or cut short."""

import shutil

import pyarrow.dataset
import pytest

from tests.support.commands import xfleet
from tests.support.folders import DAMAGES, FOR_EVERY_TABLE, contents, everything


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("place", ["commits", "tables", "others"])
def test_a_rerun_ends_equal_to_a_clean_run(whole, output, place, damage):
    logs, clean = whole
    top = {name: name.partition("/")[0] for name in contents(clean)}
    names = [n for n in top if place == (top[n] if top[n] in ("commits", "tables") else "others")]
    assert len(names) >= 8
    expected = everything(clean)
    for name in names:
        shutil.rmtree(output, ignore_errors=True)
        DAMAGES[damage](shutil.copytree(clean, output) / name)

        ran = xfleet("run", logs, "--output", output, *FOR_EVERY_TABLE)

        assert (ran.status, ran.err) == (0, ""), name
        assert everything(output) == expected, name
        assert sorted(n.partition("/")[0] for n in contents(output)).count("commits") % 2 == 0
        assert pyarrow.dataset.dataset(output / "tables/files").count_rows() == 3, name
