"""A finding in words. Each function sees only the evidence, so no other number can get in."""

from collections.abc import Callable
from dataclasses import replace
from string import Formatter
from typing import Any

from xfleet.analysis import Evidence, Finding
from xfleet.wording._advice import advice_for
from xfleet.wording._gains import gain_text
from xfleet.wording._ops import op_text, ops_called
from xfleet.wording._phrases import cost_of, from_line, in_modules, names_listed
from xfleet.words import code, counted, escaped, listed, ms, scaled, step_called

_MANY = 10  # Launches in a step.
_MOST_OF_IT = 0.8  # Of the cost. With less in one sync, the sentence says so.
_HARDLY_A_COST = 0.01  # Of the step.

_ACTIVITIES = {
    "input": "waits for input",
    "compiling": "compiles",
    "checkpoint": "saves a checkpoint",
    "dispatch": "dispatches work",
    "python": "runs your code",
    "waiting": "waits",
    "other hosts": "waits for other hosts",
    "allocation": "allocates memory or warms up",
    "profiler": "runs the profiler",
    "untraced": "does nothing that the profile shows",
}
# By kind and reason, or else by kind.
_TITLES = {
    "host_bound": "Untraced work on the host",
    "host_bound input": "Waiting for input",
    "host_bound checkpoint": "Saving checkpoints",
    "host_bound compiling": "Compiling",
    "host_bound launches": "Launching work",
    "host_bound optimizer": "Launching the optimizer's ops",
    "host_bound allocation": "Allocating memory",
    "host_bound python": "Your code on the host",
    "host_bound waiting": "Waiting on the host",
    "host_bound late_peers": "Waiting for other hosts",
    "sync": "A sync",
    "transfer": "Waiting for copies",
    "collective": "Time blocked in collectives",
    "collective communication": "Communication that compute does not hide",
    "collective late_peers": "Workers wait for each other",
    "bubble": "The pipeline's bubble",
    "outlier_step": "Stalls",
    "outlier_step input": "Stalls for input",
    "outlier_step checkpoint": "Stalls for checkpoints",
    "outlier_step compiling": "Stalls for compiling",
    "memory": "Memory is nearly full",
}
_HOLDUP_TITLES = {
    "slow_host": "{} is a straggler",
    "slow_device": "{} is a straggler",
    "slow_group": "The stage on {} has too much work",
    "slow_link": "The link between {} is slow",
    "imbalance": "The work is uneven",
    "outlier_step": "{} stalls the others",
}
_WHY_TENTATIVE = {
    "missing_ranks": "some ranks are absent, and a wait for those would look the same",
    "few_steps": "it rests on few steps",
    "few_workers": "there is only one other worker to compare with",
    "one_stall": "it happened once",
    "one_host_in_stage": "no other host runs that stage, so the host itself may be slow",
    "unmatched_collectives": "the collectives could not be matched",
    "unlike_groups": "it costs little, or the other groups may send less",
    "near_noise": "it costs little, or healthy workers can differ by nearly as much",
}
_WHY_UNSURE = {
    "only_timing": "Part of that kernel may compute.",
    "only_name": "Only its name says that it is a collective.",
    "job_size": "The profiles do not say how many ranks there are, so it may wait for another.",
}


def worded(finding: Finding) -> Finding:
    """The finding with its `text` and `advice`."""
    evidence = finding.evidence
    if finding.is_holdup:
        text = _holdup(finding.kind, finding.reason, evidence)
    else:
        text = _TEXTS[finding.kind](finding.reason, evidence)
    text, advice = escaped(text + gain_text(evidence)), escaped(advice_for(finding))
    return replace(finding, text=text, advice=advice)


def title_of(finding: Finding) -> str:
    """What it is about, in a few words and with no figures."""
    e, kind = finding.evidence, finding.kind
    if kind == "op":
        subject = ops_called(e).replace(" of one kind", f" like {code(e['op']['name'])}")
        return subject[0].upper() + subject[1:]
    if finding.is_holdup:
        title = _HOLDUP_TITLES[kind].format(names_listed(e["workers"]))
        return f"{title}, in {code(e['cause']['name'])}" if finding.reason == "one_op" else title
    title = _TITLES.get(f"{kind} {finding.reason}") or _TITLES.get(kind, kind.replace("_", " "))
    if kind == "sync" and e.get("sync_ms", e["cost_ms"]) < _MOST_OF_IT * e["cost_ms"]:
        return "Several syncs"
    return (
        f"{title} in {code(finding.cause)}" if finding.cause and _is_all_in_it(finding) else title
    )


def _is_all_in_it(finding: Finding) -> bool:
    """In its cause. Else the figures beside a title would not be that name's own."""
    if finding.kind != "host_bound":
        return finding.kind == "sync"
    work = finding.evidence["activities"][0]
    spans = (work[key] for key in ("call", "within") if key in work)
    return any(s["name"] == finding.cause and s["ms"] >= _MOST_OF_IT * work["ms"] for s in spans)


def _idle_for(e: Evidence) -> str:
    return f"{'Devices sit idle' if e['has_devices'] else 'No op runs'} for {cost_of(e)}"


def _host_bound(reason: str, e: Evidence) -> str:
    text = _idle_for(e)
    text += ", besides what its syncs cause" if e["besides_syncs"] else ""
    first, *others = (f"{_activity(each)}." for each in e["activities"])
    text = " ".join([f"{text}. Meanwhile the host {first}", *(f"It also {o}" for o in others)])
    launches = e.get("launching", {}).get("launches", 0)
    if reason == "launches" and launches >= _MANY and e.get("framework", "pytorch") == "pytorch":
        text += f" It launches {launches:,.0f} kernels one by one."
    if e["idlest_hosts"]:
        text += f" That is a mean, and over twice as much is on {names_listed(e['idlest_hosts'])}."
    return text + (" It may be waiting for other hosts." if e["may_wait_for_peers"] else "")


def _activity(work: Evidence) -> str:
    """As in "waits for input for 31 ms, including 30 ms in `load_batch`"."""
    text = f"{_ACTIVITIES[work['activity']]} for {ms(work['ms'])}"
    spans = [work[key] for key in ("call", "within") if key in work]
    if work["other_calls"]:
        spans = [work["call"], *work["other_calls"]]
    if spans and all(ms(span["ms"]) == ms(work["ms"]) for span in spans):
        text += f" in {', during '.join(code(span['name']) for span in spans)}"
    elif spans:
        parts = (f"{ms(span['ms'])} in {code(span['name'])}" for span in spans)
        text += f", including {listed([*parts])}"
    source = work.get("source")
    is_told = not source or source in text.replace(".py(", ".py:")  # PyTorch writes `a.py(3)`.
    return text if is_told else f"{text} (called from {source})"


def _sync(reason: str, e: Evidence) -> str:
    sync = e["sync"]
    callers = [
        code(sync[key]) for key in ("op", "within") if sync.get(key) not in (None, sync["call"])
    ]
    caller = f", called by {' in '.join(callers)}" if callers else ""
    caller += f" ({sync['source']})" if "source" in sync else ""
    if reason == "blocked":
        text = f"{_idle_for(e)} because of syncs. The host is blocked for "
        text += f"{ms(e['blocked']['ms'])} in {code(sync['call'])}{caller}. "
        return text + "The profile shows no work on a device meanwhile."
    text = f"{_idle_for(e)} because a sync keeps the host from running ahead. "
    text += f"It waits in {code(sync['call'])}{caller}, and then nothing is queued while it "
    text += f"{_activity(e['afterwards'])}."
    if e["sync_ms"] < _MOST_OF_IT * e["cost_ms"]:
        text += f" This is the worst of several syncs, with {ms(e['sync_ms'])}."
    return text


def _transfer(reason: str, e: Evidence) -> str:
    text = f"Devices wait for copies for {cost_of(e)}.{_longest_copy(e)}"
    others = e["others_like_it"]
    return f"{text} There are {others:,} more like it." if others > 1 else text


def _collective(reason: str, e: Evidence) -> str:
    if reason == "communication":
        text = f"With nothing computing, collectives transfer data for {cost_of(e)}. "
        text += f"That leaves out the wait for the last to arrive.{_main_collective(e)}"
        if rate := e.get("bus_bytes_per_second"):
            text += f" Its bus bandwidth is {scaled(rate, 'B/s')}."
        return f"{text} {_WHY_UNSURE[e['unsure']]}" if "unsure" in e else text
    if reason == "late_peers":
        text = (
            f"Workers wait for each other in collectives for {cost_of(e)}{_besides_stragglers(e)}."
        )
        last = f" There, {e['last_host']} keeps them waiting longest." if "last_host" in e else ""
        return f"{text}{_main_collective(e)}{last}"
    text = f"Workers are blocked in collectives for {cost_of(e)}{_besides_stragglers(e)}."
    if reason == "absent_peers":
        why = (
            f"a whole profile of {names_listed(e['absent'])}"
            if "absent" in e
            else "all the workers"
        )
        return f"{text}{_main_collective(e)} Without {why}, a transfer cannot be told from a wait."
    why = "No peers could be matched, so a transfer cannot be told from a wait."
    return f"{text}{_main_collective(e)} {why}"


def _besides_stragglers(e: Evidence) -> str:
    wait = f"{' or' if e['without_hosts'] else ', not counting'} the wait for stragglers"
    return wait if e.get("besides_stragglers") else ""


def _main_collective(e: Evidence) -> str:
    if not (op := e.get("op")):
        return ""
    facts, text = (
        e.get("collective", {}),
        f" The largest part is {code(op['name'])} ({ms(op['ms'])})",
    )
    if facts.get("kind") == "wait":
        return f"{text}, which ends on all ranks at once, whenever each begins it."
    if (kind := facts.get("kind", "other")) != "other":
        text += f", {'an' if kind.startswith('all') else 'a'} {kind}"
        text += f" of {scaled(facts['bytes'], 'B')}" if "bytes" in facts else ""
        text += f" among {facts['group_size']:,} workers" if "group_size" in facts else ""
    return f"{text}{from_line(op)}."


def _bubble(reason: str, e: Evidence) -> str:
    text = (
        f"The stages of a pipeline wait for each other for {cost_of(e)}{_besides_stragglers(e)}. "
    )
    if "transfer_ms" in e:
        return f"{text}That is its bubble: the transfers themselves take {ms(e['transfer_ms'])}."
    return f"{text}That is its bubble and its transfers, which could not be told apart."


def _longest_copy(e: Evidence) -> str:
    if not (op := e.get("op")):
        return ""
    text = f" The longest is {code(op['name'])} ({ms(op['ms'])})"
    if op.get("bytes_each"):
        text += f", which moves {scaled(op['bytes_each'], 'B')} each time"
    if "source_from" in op:
        text += f". It has no source of its own, but serves {code(op['source_from'])}"
    return f"{text}{from_line(op)}."


def _outlier(reason: str, e: Evidence) -> str:
    is_one, steps = e["stalls"] == 1, f"{e['of_steps']:,} {step_called(e['step_name'])}s"
    text = f"One of {steps} takes" if is_one else f"{e['stalls']:,} of {steps} take"
    text += f" {ms(e['excess_ms'])} longer than the typical {ms(e['typical_ms'])}"
    text += ", for this reason alone" if e["is_one_of_several"] else ""
    text += f". The {'stall comes' if is_one else 'stalls come'} {_stalled_steps(e)}. "
    if "activity" in e:
        text += f"No op runs then, while {names_listed(e.get('hosts', ())) or 'the host'} "
        text += _activity(e["activity"])
    elif reason == "late_peers":
        text += "That time is spent waiting for a worker that is late"
        text += f", and {names_listed(e['hosts'])} did not wait" if "hosts" in e else ""
    elif op := e.get("op"):
        text += f"{ms(op['growth_ms'])} of a stall goes to the op {code(op['name'])}{from_line(op)}"
    else:
        many = {"compute": "many ops", "transfer": "copies"}
        text += f"The time goes to {many.get(e['part'], 'gaps between the ops of a program')}"
    if reason == "compiling" and "activity" not in e:
        text += ". The host also traced a function anew, so that may be compiling"
    return f"{text}. On average, stalls of this kind cost {cost_of(e)}."


def _stalled_steps(e: Evidence) -> str:
    where, steps = ("after", e["after_steps"]) if "after_steps" in e else ("in", e["steps"])
    return f"{where} step{'s' if e['stalls'] > 1 else ''} {names_listed(steps)}"


def _holdup(kind: str, reason: str, e: Evidence) -> str:
    who, why = names_listed(e["workers"]), _why_late(reason, e)
    if "machine" in e and kind != "slow_group":
        who = f"The machine {e['machine']}, with {who},"
    if kind == "slow_link":
        text = f"The link between {who} is slow: once all have arrived, {code(e['cause']['name'])} "
        text += f"takes {e['slowdown']:.1f} times as long there as in other groups."
    elif kind == "slow_group":
        ratio = e.get("work_ratio", 0)
        more = f"{ratio:.2f} times the work of" if round(ratio, 2) > 1.02 else "more to do than"
        why = "all its ops take longer" if reason == "all_ops" else why
        text = f"The stage on {who} has {more} the others: {why}."
    elif kind == "imbalance":
        text = "A different worker is slowest in each step"
        if e["shared_steps"] == 1:
            text = f"The workers arrive unevenly, and {who} last"
        why = "all its ops vary" if reason == "all_ops" else why
        text += f", with {ms(e['excess_ms'])} more to do than usual: {why}."
    elif kind == "outlier_step":
        steps = counted(e["run_steps"], step_called(e["step_name"]))
        text = f"{who} stalls the others for {ms(e['excess_ms'])} {_stalled_steps(e)}, "
        text += f"which is {e['stalls']:,} of {steps}: {why}."
    else:
        how_often = "" if e["share_of_steps"] == 1 else f" in {e['share_of_steps']:.0%} of steps"
        text = f"{who} is a straggler{how_often}: {why}."
    text += f" {_price(e)}"
    if tentative := e.get("tentative"):
        text += f" This is tentative: {_WHY_TENTATIVE[tentative]}."
    return text


def _why_late(reason: str, e: Evidence) -> str:
    if reason == "other_device":
        own, usual = e["models"]
        slower = (
            f", and its ops take {e['work_ratio']:.2f} times as long" if "work_ratio" in e else ""
        )
        return f"it has another GPU model, {own} where its peers have {usual}{slower}"
    if reason == "more_tokens":
        own, usual = e["tokens"]
        return f"it serves {own:,.0f} tokens a step, and its peers {usual:,.0f}"
    if reason == "all_ops" and "work_ratio" in e:
        return f"all its ops take {e['work_ratio']:.2f} times as long as its peers'"
    if "ms" in (cause := e.get("cause", {})):
        usual = ms(cause["peers_ms"]) if cause["peers_ms"] else "no time"
        return f"{code(cause['name'])} takes {ms(cause['ms'])} there and {usual} on its peers"
    return "no op or annotation shows why"


def _price(e: Evidence) -> str:
    if e["share"] < _HARDLY_A_COST:
        return (
            f"It is {ms(e['excess_ms'])} late, but that costs little for now, since in most steps "
            "another worker has a hiccup that lasts longer."
        )
    return f"That costs {cost_of(e)}."


def _memory(reason: str, e: Evidence) -> str:
    worker, peak, capacity = e["worker"], scaled(e["peak_bytes"], "B"), e["capacity_bytes"]
    text = f"{worker['device']} of {worker['host']} peaks at {peak} "
    text += f"of its {scaled(capacity, 'B')} ({e['fullness']:.0%})"
    if "reserved_bytes" in e:
        text += f", {'with' if reason == 'nearly_full' else 'but has'} "
        text += f"{scaled(e['reserved_bytes'], 'B')} reserved"
    text += f", and {e['other_devices']:,} more are nearly full." if e["other_devices"] else "."
    if buffer := e.get("buffer"):
        module, op = code(e["module"]["name"]), code(buffer.get("op", "no op"))
        text += f" The largest module, {module}, needs {scaled(e['module']['bytes'], 'B')}."
        text += f" Its largest buffer has {scaled(buffer['bytes'], 'B')}: "
        text += f"{buffer.get('shape', 'one')} of {op}{from_line(buffer)}."
        text += " `xfleet modules --buffers` lists them all."
    if "earlier_bytes" in e:
        text += f" Of that peak, {scaled(e['earlier_bytes'], 'B')} is from before the recording."
    if holder := e.get("holder"):
        text += f" The largest recorded part is {scaled(holder['bytes'], 'B')}"
        text += f" of {code(holder['op'])}" if "op" in holder else ""
        text += f"{in_modules(holder)}{from_line(holder)}."
        text += " The view `allocations` lists it all."
    return text


def _doubt(reason: str, e: Evidence) -> str:
    if "problem" in e:
        hosts = e["hosts"]
        who, them = (f"each of {names_listed(hosts)}", "them") if hosts[1:] else (hosts[0], "it")
        outcome = f" No verdict rests on {them}." if e["hides_share"] else ""
        return f"In {e['run']}, {who} {e['problem']}.{outcome}"
    if reason == "missing_ranks":
        reason = next(f"missing_{what}" for what in ("ranks", "devices", "hosts") if what in e)
    text = _Template().format(_DOUBTS[reason], **e)
    if reason == "missing_ranks" and "absent" in e:
        text += f": it lacks {names_listed(e['absent'])}"
    if reason == "profiler_overhead" and "call" in e:
        text += f". It spends {ms(e['call']['ms'])} in {code(e['call']['name'])}"
    if reason == "no_markers" and e["is_joined"]:
        text += ", which is right only if all hosts began to record at the same one"
    if reason == "few_workers" and e["hides_share"] < 1:
        text += f", though neither of these can cost over {e['hides_share']:.1%} of a step"
    return f"{text}."


class _Template(Formatter):
    """Knows our own formats too, as in `{wait_ms:ms}`."""

    def format_field(self, value: Any, format_spec: str) -> str:
        ours: dict[str, Any] = {"ms": ms, "code": code, "step": step_called, "names": names_listed}
        return str(ours[format_spec](value)) if format_spec in ours else format(value, format_spec)


_CANNOT_TELL = "Cannot tell which host is slow in {run}: "
_DOUBTS = {
    "no_markers": "{run} has no step markers: executions of {module:code} stand in for steps",
    "repeating_work": "{run} has no step markers: work that repeats {steps:,} times stands in for "
    "steps. In a short capture, that may be a layer",
    "late_start": "In {run}, the profiler of {hosts:names} started late. The others waited up to "
    "{wait_ms:ms} for it, which is left out of their steps",
    "profiler_overhead": "In {run}, the profiler itself keeps the devices idle for {idle_ms:ms} a "
    "step on average, which the job would not have",
    "past_the_peak": "In {run}, {name:code} seems to run at {times:.1f} times its device's peak. "
    "Either that peak or its FLOPs are wrong, so it has no efficiency, and the run no utilisation",
    "replay_misfit": "In {run}, a replay with typical latencies is {replay_error:.0%} off the real "
    "{name:step}. It waits for something that the profiles do not show, so no gain rests on it",
    "missing_ranks": "{run} has only {recorded:,} of its job's {ranks:,} ranks",
    "missing_devices": "{run} has only {recorded:,} of the {devices:,} devices that share a "
    "collective",
    "missing_hosts": "{run} lacks {hosts:names}, which could not be read",
    "runs_ahead": "The steps of {run} hold only {share_in_steps:.0%} of its op time, so their "
    "times may mislead",
    "older_rows": "An earlier xfleet measured {run}, and kept too little to explain its steps",
    "work_outside_steps": "{run} does much of its work outside any {name:step} (it has {steps:,}, "
    "of {typical_ms:ms}), so its capture is taken as a whole",
    "no_steps": "{run} has no steps, so its capture is taken as a whole",
    "nothing_recorded": "{run} has no steps and no ops, so there is nothing to explain",
    "single_step": "{run} has a single {name:step}, which may not be typical. The time between "
    "steps is not known",
    "unshared_steps": "Too few steps to judge in {run}: {hosts:names}",
    "other_steps": "No verdict on {run} covers {hosts:names}, which ran no {name:step} on the same "
    "sort of device as the rest",
    "unexplained_wait": "In {run}, the others wait {wait_ms:ms} a step for {hosts:names}, but no "
    "op or annotation shows why. They may only be waiting, for a worker that is not here",
    "few_workers": _CANNOT_TELL + "too few workers share its steps ({workers}), and none plainly "
    "stands out",
    "few_steps": _CANNOT_TELL + "too few steps ({steps}), and none plainly stands out",
    "unmatched_collectives": _CANNOT_TELL + "none stands out, but they spend much of the step in "
    "collectives that do not match",
    "no_collectives": _CANNOT_TELL + "none stands out, but no collective shows how long they wait "
    "for each other",
    "much_waiting": "No worker stands out in {run}, but waiting for peers adds {wait_ms:ms} a step",
    "few_are_fast": "No single worker is slow in {run}, but all may be: on {fast:names}, the same "
    "work takes {lead_ms:ms} less a step",
}

# By kind. Each is given the reason and the evidence.
_TEXTS: dict[str, Callable[[str, Evidence], str]] = {
    "host_bound": _host_bound,
    "sync": _sync,
    "transfer": _transfer,
    "bubble": _bubble,
    "collective": _collective,
    "op": op_text,
    "outlier_step": _outlier,
    "memory": _memory,
    "doubt": _doubt,
}
