"""How the page leads to a timeline: by a command in a file, and by an address on a server."""

import shlex
from collections.abc import Sequence
from urllib.parse import urlencode


def steps_around(step: int) -> tuple[int, int]:
    """What holds a step up may lie before its start, so a timeline has its neighbours too."""
    return max(step - 1, 0), max(step + 1, 0)


class CommandLinks:
    """The commands are run in the output folder, so that they hold wherever it is copied to."""

    is_live = False

    def timeline(
        self,
        run: str,
        hosts: Sequence[str],
        step: int | None = None,
        kind: str | None = None,
        device: str | None = None,
    ) -> str:
        """A file opens at its top, whichever `device` is meant."""
        flags = [f"--run={run}", *(f"--hosts={host}" for host in dict.fromkeys(hosts))]
        flags += [f"--step_name={kind}"] if kind else []
        flags += [] if step is None else ["--steps={}:{}".format(*steps_around(step))]
        return shlex.join(["xfleet", "merge", ".", "--to=timeline.pftrace", *flags])

    def run(self, run: str) -> str:
        return shlex.join(["xfleet", "report", ".", f"--run={run}"])


class ServerLinks:
    is_live = True

    def __init__(self, version: str) -> None:
        self.version = version
        """Stands for the state of the folder, so that the page can ask whether it has changed."""

    def timeline(
        self,
        run: str,
        hosts: Sequence[str],
        step: int | None = None,
        kind: str | None = None,
        device: str | None = None,
    ) -> str:
        query = {
            "run": run,
            "host": [*dict.fromkeys(hosts)],
            "device": device,
            "step_name": kind,
            "step": step,
        }
        known = {key: value for key, value in query.items() if value is not None}
        return f"timeline#{urlencode(known, doseq=True)}"

    def run(self, run: str) -> str:
        return f"?{urlencode({'run': run})}"


Links = CommandLinks | ServerLinks
