"""Tells a chat of what is wrong with each run, once the run has settled."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from xfleet.analysis import runs_by_job
from xfleet.report._changes import comparisons
from xfleet.report._webhook import NotPostedError, RefusedError, Webhook
from xfleet.results import Results, changed_runs
from xfleet.store import Catalog, InputEntry, NoticeEntry, RunEntry, commit_entries, next_sequence

_BEGINNING = "#notices"


def begin_notices(catalog: Catalog) -> NoticeEntry:
    """The first time that a folder is watched with a webhook, the runs that it has are no news."""
    if not isinstance(first := catalog.latest.get(_BEGINNING), NoticeEntry):
        runs = Counter(entry.run for entry in catalog.current(InputEntry).values())
        first = NoticeEntry(key=_BEGINNING, sequence=next_sequence(first), older_runs=dict(runs))
        commit_entries(catalog.folder, [first])
        catalog.refresh()
    return first


def send_notices(
    catalog: Catalog, webhook: Webhook, settle_seconds: float, tell: Callable[[str], None]
) -> None:
    """Posts a message for each settled run that has something new. The folder notes what was sent.

    What cannot be posted is told of, and stays due. What was refused is not offered again.
    """
    if webhook.is_resting:
        return
    catalog.refresh()
    settled = _settled_runs(catalog, settle_seconds)
    untold = [
        run
        for run, cache_key in settled.items()
        if _last_notice(catalog, run).cache_key != cache_key and cache_key not in webhook.refused
    ]
    for run, lines in _what_is_wrong(catalog, untold, settled).items():
        last, message_id = _last_notice(catalog, run), _id_of(catalog.folder.root, run, lines)
        notice = last.replace(cache_key=settled[run], message_id=message_id)
        if lines and message_id != last.message_id:
            may_try = not webhook.is_resting and settled[run] not in webhook.refused
            if not (may_try and _is_posted(webhook, run, lines, notice, tell)):
                notice = last.replace(cache_key="")
        if notice != last:
            commit_entries(catalog.folder, [notice.replace(sequence=next_sequence(last))])


def _is_posted(
    webhook: Webhook, run: str, lines: list[str], notice: NoticeEntry, tell: Callable[[str], None]
) -> bool:
    try:
        webhook.post(run, lines, notice.message_id)
    except RefusedError as error:
        webhook.refused.add(notice.cache_key)
        tell(f"The notice of {run} was not posted. Check the URL, and start again: {error}")
    except NotPostedError as error:
        tell(f"The notice of {run} was not posted, and will be tried again: {error}")
    else:
        return True
    return False


def _last_notice(catalog: Catalog, run: str) -> NoticeEntry:
    last = catalog.latest.get(key := f"{_BEGINNING}/{run}")
    return last if isinstance(last, NoticeEntry) else NoticeEntry(key=key, sequence=0)


def _settled_runs(catalog: Catalog, settle_seconds: float) -> dict[str, str]:
    """The cache key of each, of those that have had a new input since the notices began."""
    first = begin_notices(catalog)  # A job from a template has had no launcher to do so.
    # A run that has made way for a newer one is no news under its new name.
    inputs = [entry for entry in catalog.current(InputEntry).values() if not entry.former_run]
    recent = {entry.run for entry in inputs if entry.modified > first.sequence / 1e9}
    recent.update(Counter(entry.run for entry in inputs) - Counter(first.older_runs))
    recent.difference_update(changed_runs(catalog))
    return {
        entry.run: entry.cache_key
        for entry in catalog.current(RunEntry).values()
        if entry.run in recent and entry.sequence / 1e9 < time.time() - settle_seconds
    }


def _what_is_wrong(
    catalog: Catalog, untold: Sequence[str], settled: Collection[str]
) -> dict[str, list[str]]:
    """With those runs, and before them with the runs that they are now the baselines of."""
    if not untold:
        return {}
    results = Results(catalog, stored_only=True)
    past = results.history(results.names)
    pairs = (pair for runs in runs_by_job(past).values() for pair in pairwise(runs))
    later = [after.run for before, after in pairs if before.run in untold and after.run in settled]
    lines: dict[str, list[str]] = {run: [] for run in [*later, *untold]}
    for regression in comparisons(results, past, of=lines):
        lines[regression.run].append(f"Against {regression.baseline}: {regression.text}")
    for run, findings in results.findings(lines).items():
        firm = (finding for finding in findings if finding.confidence == "firm")
        lines[run] += (f.text for f in firm if f.kind.startswith(("slow_", "imbalance", "memory")))
    return lines


def _id_of(folder: str, run: str, lines: Sequence[str]) -> str:
    return hashlib.blake2b(repr((folder, run, lines)).encode(), digest_size=6).hexdigest()
