"""Files on disks and in buckets, behind one protocol."""

from xfleet.storage._access import BUCKET_FLAGS, BucketAccess, without_keys
from xfleet.storage._disk import TEMPORARY_PREFIX
from xfleet.storage._patterns import Pattern
from xfleet.storage._protocol import FileInfo, Unreadable, Writer
from xfleet.storage._retries import NoRoomError, failure, telling_of_waits
from xfleet.storage._storage import (
    Storage,
    absolute,
    extra_for,
    is_url,
    place_of,
    printable,
    process_in,
    process_path,
    side_by_side,
    whole_file,
)

__all__: list[str] = []
