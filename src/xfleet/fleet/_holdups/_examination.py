"""The verdicts on one run."""

from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from xfleet.fleet._holdups._causes import Cause, find_causes
from xfleet.fleet._holdups._loading import load_recording
from xfleet.fleet._holdups._sentences import Setting, sentences, why_tentative
from xfleet.fleet._holdups._unknown_waits import with_unknown_wait
from xfleet.fleet._holdups._workloads import extra_work_ms
from xfleet.fleet._kinds import StepKind, main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Holdup, Kind, judge

_MOST_EXPLAINED = 20


class Verdict(NamedTuple):
    kind: Kind
    hosts: list[str]
    """Empty for an imbalance."""
    device: str | None
    cause: str | None
    step: int
    share_of_steps: float
    cost_ms: float
    is_firm: bool
    is_hardware: bool
    names_stragglers: bool
    """Not an imbalance, nor a single stall with no known cause."""
    text: str
    remedy: str
    """What would make it firm, if it is not."""


def examine(run: RunData) -> "Examination | None":
    """None if the run has no steps that can be trusted. Call it through `run.once`."""
    kind = main_kind_of(run)
    return Examination(run, kind) if kind and not kind.is_doubted else None


class Examination:
    def __init__(self, run: RunData, kind: StepKind) -> None:
        self.run, self.kind = run, kind
        self.loaded, self._unknown_wait = with_unknown_wait(run, kind, load_recording(run, kind))
        self.judgement = judge(
            self.loaded.recording, partial(extra_work_ms, run, kind, self.loaded)
        )
        self.verdicts: list[Verdict] = []
        """The costliest first."""
        self.unexplained: list[Holdup] = []
        """Roles that are late for no known reason, and so may only be waiting."""
        holdups = self.judgement.holdups
        causes = find_causes(run, kind, self.loaded, holdups[:_MOST_EXPLAINED])
        for holdup, cause in zip_longest(holdups, causes):
            if holdup.kind == Kind.GROUP and cause and not cause.name:
                self.unexplained.append(holdup)
            elif not self._is_contention(holdup, cause or Cause()):
                self.verdicts.append(self._verdict(holdup, cause or Cause()))

    @property
    def balanced_ms(self) -> float | None:
        balanced = self.judgement.balanced_ms
        return None if balanced is None else round(min(balanced, self.kind.overall_ms), 6)

    def _is_contention(self, holdup: Holdup, cause: Cause) -> bool:
        """Processes that share cores take turns at being last, in no op in particular."""
        return holdup.kind == Kind.IMBALANCE and not (self.kind.has_devices or cause.has_doubled)

    def _verdict(self, holdup: Holdup, cause: Cause) -> Verdict:
        loaded, is_imbalance = self.loaded, holdup.kind == Kind.IMBALANCE
        workers = [] if is_imbalance else [loaded.workers[index] for index in holdup.workers]
        hosts = sorted({worker.host for worker in workers})
        devices = sum(worker.host in hosts for worker in loaded.workers)
        holdup = holdup._replace(is_firm=holdup.is_firm and not self._unknown_wait)
        if holdup.link:
            cause = Cause(loaded.recording.collectives[holdup.link.collective].name)
        is_one_odd_step = holdup.kind == Kind.STALLS and len(holdup.steps) == 1 and not cause.name
        setting = Setting(self.run.name, self.kind, loaded, self.judgement, self._unknown_wait)
        return Verdict(
            holdup.kind,
            hosts,
            device=workers[0].device if len(workers) == 1 < devices else None,
            cause=cause.name,
            step=int(loaded.steps[holdup.steps[0]]),
            share_of_steps=len(holdup.steps) / len(loaded.steps),
            cost_ms=min(holdup.cost_ms, self.kind.overall_ms),
            is_firm=holdup.is_firm,
            is_hardware=cause.is_in_all_ops and holdup.kind in (Kind.HOST, Kind.DEVICE),
            names_stragglers=not (is_imbalance or is_one_odd_step),
            text=" ".join(sentences(holdup, cause, setting)),
            remedy="" if holdup.is_firm else why_tentative(holdup, setting).advice,
        )
