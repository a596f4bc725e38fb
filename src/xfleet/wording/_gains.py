"""What a fix would gain, what a replay cannot tell, and what a fix did gain."""

import re
from collections.abc import Iterator

from xfleet import thresholds
from xfleet.analysis import Bound, Evidence, Finding, Outcome, Prediction, ReplayedKind, Shrunk
from xfleet.measures import WHOLE_CAPTURE
from xfleet.wording._ops import ops_called
from xfleet.wording._phrases import names_listed
from xfleet.words import code, kernel_name, ms, step_called

_PROFILER = "The profiler slows the host, so it may hide a gain that the job would have."
_ABSENT_RANKS = "The absent ranks are taken to keep it waiting as long as they do now."
_NO_LAUNCHES = (
    "The profiles do not show what launches the ops, so the idle time before each is taken to stay "
    "as it is."
)
_HOST_WORK = {
    "input": "the wait for input",
    "compiling": "compiling",
    "checkpoint": "saving checkpoints",
    "dispatch": "the host's dispatching",
    "python": "your code on the host",
    "waiting": "the host's waiting",
    "other hosts": "the wait for other hosts",
    "allocation": "allocating memory",
    "profiler": "the profiler",
    "untraced": "the host's untraced work",
}
_PARTS = {
    "compute": "compute",
    "collective": "communication",
    "transfer": "copying",
    "latency": "the latency between ops",
}
_GROUPS = {"compute": "kernels", "collective": "collectives", "transfer": "copies"}
_SUBJECTS = {
    "sync": "the sync",
    "outlier_step": "the stalls",
    "transfer": "the copies",
    "collective": "the communication",
}
_CONDITIONS = {
    "no_sync": "without its syncs",
    "like_peers": "with that fixed",
    "no_stalls": "without those stalls",
    "no_waiting": "with no worker waiting for another",
}


def gain_text(e: Evidence) -> str:
    """Empty for a finding that has no gain."""
    if "gain_ms" not in e:
        return ""
    gain, step = e.get("gain", {}), "the capture" if e["step_name"] == WHOLE_CAPTURE else "a step"
    if gain.get("how") == "attained":
        return (
            f" Few kernels pass {gain['efficiency']:.0%} of the peak, so only less work would gain."
        )
    text = f"{_condition(gain)}, {step} {_gains(e['gain_ms'])}, if nothing else changes"
    if bound := gain.get("next_bound"):
        text += f"; then {_limit(Bound(**bound))} is the limit"
    text = f"It is hidden: {text}." if gain.get("is_hidden") else f"{text[0].upper()}{text[1:]}."
    limits = {_PROFILER: gain.get("profiler_may_hide"), _ABSENT_RANKS: gain.get("lacks_ranks")}
    return " ".join(["", text, *(sentence for sentence, applies in limits.items() if applies)])


def premise_of(finding: Finding) -> str:
    """What its gain assumes, where that is more than a reader would take a fix to mean."""
    gain = finding.evidence.get("gain", {})
    is_all_gone = gain.get("how") == "gone" and not gain.keys() & {"name", "activity"}
    return _condition(gain) if is_all_gone or gain.get("how") == "no_waiting" else ""


def _condition(gain: Evidence) -> str:
    how = gain.get("how", "like_peers")
    if how == "attainable":
        peak = f"{gain['math']} peak" if "math" in gain else "peak"
        return f"at {gain['efficiency']:.0%} of the device's {peak}, which good kernels attain"
    if how != "gone":
        return _CONDITIONS[how]
    if "name" in gain or "activity" in gain:
        return f"without {code(gain['name']) if 'name' in gain else _HOST_WORK[gain['activity']]}"
    return "if that took no time"


def _ms(gain_ms: float) -> str:
    """Less than a microsecond is only rounding."""
    return ms(round(gain_ms, 3) + 0)


def _gains(gain_ms: float) -> str:
    return f"gains at most {_ms(gain_ms)}" if round(gain_ms, 3) >= 0 else f"loses {_ms(-gain_ms)}"


def _limit(bound: Bound) -> str:
    what = _HOST_WORK[bound.activity] if bound.activity else _PARTS.get(bound.part, bound.part)
    if bound.name:
        what = code(bound.name) if bound.activity else f"{what}, mostly {code(bound.name)},"
    return f"{what.rstrip(',')} on {bound.host}{',' * what.endswith(',')}" if bound.host else what


def bound_called(bound: Bound) -> str:
    """For a column, as in `host: load_batch on rank-1`."""
    name = kernel_name(bound.name) if bound.name else bound.activity
    text = ": ".join(filter(None, [_GROUPS.get(bound.part, bound.part), name]))
    return f"{text} on {bound.host}" if bound.host else text


def together_sentence(name: str, findings: int, gain_ms: float) -> str:
    which = "two" if findings == 2 else "three"
    return (
        f"Gains do not add. With its top {which} findings all fixed, {_step(name)} gains at most "
        f"{_ms(gain_ms)}."
    )


def _step(name: str) -> str:
    article = "an" if re.match(r"`[aeio]", called := step_called(name), re.IGNORECASE) else "a"
    return "the capture" if name == WHOLE_CAPTURE else f"{article} {called}"


def prediction_sentences(
    name: str, kind: ReplayedKind, found: Prediction, has_launches: bool
) -> Iterator[str]:
    before, after = ms(kind.overall_ms), ms(kind.overall_ms - found.gain_ms)
    takes = f"still takes {after}" if after == before else f"takes {after} instead of {before}"
    text = f"{_step(name)} {takes}. It {_gains(found.gain_ms)}, if nothing else changes"
    yield f"{text[0].upper()}{text[1:]}; then {_limit(found.next_bound)} is the limit."
    limits = {
        _PROFILER: found.profiler_may_hide,
        _ABSENT_RANKS: kind.lacks_ranks,
        _NO_LAUNCHES: not has_launches,
    }
    yield from (sentence for sentence, applies in limits.items() if applies)


def why_no_prediction(name: str, kind: ReplayedKind | None) -> str:
    if kind is None:
        return (
            f"There is no prediction for {_step(name)}: the folder has no sample of it that the "
            "hosts share. Only the most frequent kinds of step are sampled. If an earlier xfleet "
            "read its profiles, run the job again."
        )
    return (
        f"There is no prediction for {_step(name)}: with typical latencies its replay is "
        f"{kind.error:.0%} off the real one, and the limit is "
        f"{thresholds.GAIN_REPLAY_ERROR:.0%}. It waits for something that the profiles do not show."
    )


def outcome_sentence(found: Outcome, baseline: str, step_name: str) -> str:
    sentences = [
        f"{_what_shrank(each)} For that change, the replay of {baseline} predicts a gain of "
        f"at most {_ms(each.predicted_ms)}."
        for each in found.shrunk
    ]
    if len(sentences) > 1:
        sentences.append(f"For all of them it predicts {_ms(found.predicted_ms)}.")
    real = (
        f"gained {_ms(found.gained_ms)}"
        if found.gained_ms >= 0
        else f"lost {_ms(-found.gained_ms)}"
    )
    noise = "" if found.is_real else ", which may be noise"
    return " ".join([*sentences, f"The overall {step_called(step_name)} {real}{noise}."])


def _what_shrank(shrunk: Shrunk) -> str:
    subject = f"Finding {shrunk.finding.rank} of the baseline, {_subject(shrunk.finding)},"
    if shrunk.how == "no_wait":
        return f"{subject} is gone."
    if shrunk.how == "overlap":
        left = ms(shrunk.after_ms) if shrunk.after_ms else "little"
        return f"{subject} now costs a step {left} instead of {ms(shrunk.before_ms)}."
    return f"{subject} has shrunk from {ms(shrunk.before_ms)} to {_ms(shrunk.after_ms)} a step."


def _subject(finding: Finding) -> str:
    e, cause = finding.evidence, f" in {code(finding.cause)}" if finding.cause else ""
    if finding.kind == "op":
        return ops_called(e)
    if finding.is_holdup and finding.hosts:
        return f"the lag of {names_listed(finding.hosts)}{cause}"
    if (finding.kind, finding.reason) == ("collective", "late_peers"):
        return "the wait for peers"
    if finding.kind == "host_bound":
        return f"{_HOST_WORK[e['activities'][0]['activity']]}{cause}"
    return f"{_SUBJECTS.get(finding.kind, 'the wait for peers')}{cause}"
