"""XSpace profiles, decoded once into columns."""

from xfleet.xspace._build import Events, SpaceBuilder, Title
from xfleet.xspace._captures import captures_in
from xfleet.xspace._clock import CLAMPED, MAX_PS, PS_PER_MS, YEAR_2001_SECONDS, stray_events
from xfleet.xspace._decode import decode_profile
from xfleet.xspace._encode import SPAN_BEGIN, SPAN_END, EventTable, innermost
from xfleet.xspace._join import JoinedSpace
from xfleet.xspace._kinds import Kind, Kinds, Signature, Value
from xfleet.xspace._model import (
    ENVIRONMENT_PLANE,
    HOST_PLANE,
    METADATA_PLANE,
    Line,
    Mask,
    Plane,
    Profile,
    Times,
    distinct_rows,
    rows_with_ids,
)
from xfleet.xspace._serialize import (
    Column,
    LineOfRows,
    in_track_order,
    plane_header,
    rows_by_track,
    stat_messages,
    write_plane,
)

__all__ = ["Profile", "decode_profile"]
