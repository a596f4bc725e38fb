"""The main job without Beam: which files to read, under which names, and the steps of each."""

from xfleet.inputs._arrivals import (
    InFlight,
    Listings,
    admit,
    announced,
    drop_finished,
    is_committed,
    listing,
    needs_admitting,
    next_to_settle,
    settled,
)
from xfleet.inputs._bundle import Bundle, Committed, hashes_in
from xfleet.inputs._discovery import NO_SUCH_INPUT, FoundFile, discover, profiles_at
from xfleet.inputs._hints import Hints
from xfleet.inputs._input import (
    NODE_FILE,
    PROFILE,
    Input,
    decode_settings,
    is_outdated,
    python_seconds,
    shares_of,
)
from xfleet.inputs._job import Job, Watching
from xfleet.inputs._known import Watch
from xfleet.inputs._naming import LATEST
from xfleet.inputs._progress import reporting
from xfleet.inputs._reconcile import named_inputs
from xfleet.inputs._starting import Start, starting
from xfleet.inputs._steps import (
    LoadedInput,
    convert,
    entry_of,
    inputs_at,
    measure,
    plain_rows,
    processed,
    read,
    rejected,
    require_measures,
)
from xfleet.inputs._summary import Summary, details_of, summarize, why_kept

__all__: list[str] = []
