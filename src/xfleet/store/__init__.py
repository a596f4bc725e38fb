"""The output folder: immutable shards, made current by commits. docs/store.md has the design."""

from xfleet.store._catalog import Catalog, Shard, cache_key_of, is_output
from xfleet.store._entries import (
    REPLAY_KEY,
    Entry,
    InputEntry,
    ModelEntry,
    NoticeEntry,
    Removal,
    ReplayEntry,
    RunEntry,
    SourceEntry,
    Stamp,
    next_sequence,
)
from xfleet.store._files import FILES
from xfleet.store._folder import (
    FORMAT_FILE,
    NODES_FILE,
    REPORT_FILE,
    SUBFOLDERS,
    DamagedFileError,
    Folder,
    module_name,
    safe_name,
    trace_name,
)
from xfleet.store._forget import Criteria, Forgotten, forget_runs
from xfleet.store._indexes import (
    FILE_INDEXES,
    NODE_INDEXES,
    clashes_of_any_job,
    distinct_things,
    index_files_and_modules,
    key_of_new_node_index,
    module_rows,
    read_nodes,
    refresh_indexes,
    write_node_index,
)
from xfleet.store._leases import (
    DETACHED_RENEWAL_SECONDS,
    FolderInUseError,
    LeaseLostError,
    WorkersLease,
)
from xfleet.store._lock import exclusive
from xfleet.store._moves import Move, digest_at, find_moves, is_unchanged, twin_of
from xfleet.store._ownership import (
    ClashError,
    Ownership,
    is_kept_at,
    obstacles,
    refuse_clashes,
    unless_overtaken,
)
from xfleet.store._preparing import (
    Repairs,
    is_damaged,
    open_prepared,
    prepare,
    preview,
    refresh_and_recover,
)
from xfleet.store._recovery import stand_in_for_lost_commits
from xfleet.store._rewriting import relocate, revise
from xfleet.store._shards import columns_of, read_moving_shard, read_shard, rows_by_entry
from xfleet.store._signatures import TRACE_NAME, trace_stamp
from xfleet.store._sweep import remove_empty_folders, sweep, traces_of
from xfleet.store._tidy import (
    delete_superseded_commits,
    delete_unwanted_files,
    make_room,
    merge_commits,
    modules_in_use,
    parts_to_merge,
    tidy,
)
from xfleet.store._upgrade import with_details
from xfleet.store._views import Views
from xfleet.store._writing import PendingCommit, TableRows, commit_entries

__all__: list[str] = []
