import threading

from tests.support.commands import put
from xfleet.inputs import Hints, Job
from xfleet.storage import Storage


def test_a_new_profile_ends_the_wait_and_other_files_do_not(tmp_path):
    logs = tmp_path / "logs"
    hints = Hints(Storage(), Job([logs / "*"], logs / "out"))
    hints.wait(0)  # The folder is not there yet.
    put(logs / "out/traces/run/old", b"")
    hints.wait(600)  # Ends at once, since it may have missed something.

    (waiting := threading.Thread(target=hints.wait, args=[600], daemon=True)).start()
    for name in ("checkpoints/shard-0", "out/traces/run/h.trace.json.gz"):
        put(logs / name, b"x")
    waiting.join(1)
    assert waiting.is_alive()
    put(tmp_path / "elsewhere/plugins/h.xplane.pb", b"x")
    (tmp_path / "elsewhere").rename(logs / "run")
    waiting.join(90)
    assert not waiting.is_alive()
