"""The page is the same whether its templates are compiled anew, kept, or cannot be kept."""

import os

from jinja2.bccache import bc_magic

from tests.support.commands import SAMPLE_PROFILE, xfleet, xfleet_process


def test_kept_templates_are_reused_and_a_folder_that_others_may_write_is_not(tmp_path):
    xfleet("run", SAMPLE_PROFILE, "--output", out := tmp_path / "out")
    expected = (out / "report.html").read_text()
    kept = tmp_path / f"_jinja2-cache-{os.getuid()}"

    def kept_after_a_report():
        (out / "report.html").unlink()
        assert xfleet_process("report", out, env=os.environ | {"TMPDIR": str(tmp_path)}).status == 0
        assert (out / "report.html").read_text() == expected
        return {path: path.stat().st_mtime_ns for path in kept.iterdir()}

    first = kept_after_a_report()
    assert first and kept_after_a_report() == first

    for damage in (b"", b"\xff" * 99):
        for path in first:
            path.write_bytes(path.read_bytes()[: len(bc_magic) + 20] + damage)
        assert all(path.stat().st_size > 200 for path in kept_after_a_report())

    kept.rename(tmp_path / "set-aside")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    kept.symlink_to(elsewhere)
    assert not kept_after_a_report()
