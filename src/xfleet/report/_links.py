"""How the page leads to a timeline: by a command in a file, and by an address on a server."""

import shlex
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode


def steps_around(step: int) -> tuple[int, int]:
    """What holds a step up may lie before its start, so a timeline has its neighbours too."""
    return max(step - 1, 0), max(step + 1, 0)


class Links:
    """The commands are run in the output folder, so that they hold wherever it is copied to."""

    is_live = False

    def timeline(self, run: str, hosts: Sequence[str], **where: Any) -> str:
        """`where` may have a `step` and a `step_name`, and more that only a server shows."""
        flags = [f"--run={run}", *(f"--hosts={host}" for host in dict.fromkeys(hosts))]
        if step_name := where.get("step_name"):
            flags.append(f"--step_name={step_name}")
        if (step := where.get("step")) is not None:
            flags.append("--steps={}:{}".format(*steps_around(step)))
        return shlex.join(["xfleet", "merge", ".", "--to=timeline.pftrace", *flags])

    def run(self, run: str) -> str:
        return shlex.join(["xfleet", "report", ".", f"--run={run}"])


class ServerLinks(Links):
    is_live = True

    def __init__(self, version: str, viewer: str) -> None:
        self.version = version  # Of the folder, so that the page can ask whether that has changed.
        self.viewer = viewer  # The address of Perfetto.

    def timeline(self, run: str, hosts: Sequence[str], **where: Any) -> str:
        known = {key: value for key, value in where.items() if value is not None}
        query = {"run": run, "host": [*dict.fromkeys(hosts)], **known}
        return f"#timeline?{urlencode(query, doseq=True)}"

    def run(self, run: str) -> str:
        return f"?{urlencode({'run': run})}"
