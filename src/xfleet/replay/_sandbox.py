"""Keeps TensorFlow in a process of its own, so that a crash or a hang costs one row."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from xfleet import XfleetError
from xfleet.graph import require_tensorflow
from xfleet.protos.node_pb2 import NodeDef
from xfleet.replay._options import ReplayOptions, Verdict
from xfleet.replay._screening import objection


class Replayer:
    """Runs recorded nodes repeatedly to see whether they are deterministic.

    TensorFlow runs in a child process, so a crash costs only one node. Call `close` when done.

    Args:
        options: The device, repeats and limits. By default, `ReplayOptions()`.
    """

    def __init__(self, options: ReplayOptions | None = None) -> None:
        self._options = options or ReplayOptions()
        self._process: subprocess.Popen[bytes] | None = None

    def replay(self, record: bytes) -> Verdict:
        """Replays one node on generated inputs.

        Args:
            record: A serialized NodeDef from a record file, such as `Node.record`.

        Returns:
            The verdict. An error, crash or timeout of the kernel is `failed`.

        Raises:
            XfleetError: TensorFlow is not installed, or cannot start with these options.
        """
        if reason := objection(NodeDef.FromString(record), self._options.max_elements):
            return Verdict("skipped", reason)
        process = self._process or self._start()
        assert process.stdin
        try:
            process.stdin.write(record.hex().encode() + b"\n")
            process.stdin.flush()
            return Verdict(*self._answer())
        except (ChildProcessError, BrokenPipeError) as error:
            self.close()
            return Verdict("failed", str(error))

    def close(self) -> None:
        """Stops the child process. A later `replay` starts a new one."""
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()

    def _start(self) -> subprocess.Popen[bytes]:
        require_tensorflow("replaying")
        command = [
            sys.executable,
            "-P",
            "-m",
            "xfleet.replay._kernel",
            json.dumps(asdict(self._options)),
        ]
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        try:
            problem = self._answer()
        except ChildProcessError as error:
            problem = f"TensorFlow does not start: {error}"
        if problem:
            self.close()
            raise XfleetError(problem)
        return process

    def _answer(self) -> Any:
        process = self._process
        assert process and process.stdout
        if line := process.stdout.readline():
            return json.loads(line)
        if (status := process.wait()) == -signal.SIGALRM:
            raise ChildProcessError("it timed out")
        raise ChildProcessError(
            f"it crashed: {signal.strsignal(-status) if status < 0 else f'status {status}'}"
        )
