"""Sizes past which input is refused. docs/inputs.md states them for users."""

MIB = 1 << 20
GIB = 1 << 30

FILE_BYTES = 16 * GIB
DECOMPRESSED_BYTES = 8 * GIB
# Real profiles shrink 3 to 20 times. Small files are exempt: they cannot do harm.
COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 128 * MIB
# Event positions within a plane are stored in 32 bits.
PLANE_BYTES = 4 * GIB - 1
# Events refer to their text, and a trace spells it out. Real traces are up to 50 times their file.
TRACE_RATIO = 1000
KIND_TEXT_BYTES = 32 * MIB  # And twice the file.
# Each kind of event, and each plane, is work for Python. A larger file may have more of them.
KINDS, BYTES_A_KIND = 250_000, 500
MEASURED_PLANES, BYTES_A_PLANE = 256, 100_000
# On a host with more kinds, ops whose names differ only in an id are analysed as one pool.
UNPOOLED_KINDS = 20_000
FEWEST_IN_A_POOL = 1000
POOLED_SHARE = 0.01  # An op with more of its pool's time stays out of it.
PLANES = 10_000
LINES = 1_000_000
JSON_VALUE_BYTES = 64 * MIB  # One event of a JSON trace, or all that comes before the events.
NAMES = 2_000_000  # In a JSON trace, or in one table of an export of Nsight Systems.
NVTX_LETTERS = 4096  # The rest of a range's text is cut off.
NSIGHT_PROCESSES = NSIGHT_GPUS = 128  # The file is searched once for each process.
RECORD_BYTES = 64 * MIB
CONFIG_BYTES = 1 * MIB
MODEL_BYTES = 2 * GIB  # Which is protobuf's own limit.
GRAPH_NODES = 2_000_000

# What is kept for the replay. Past these, it takes a sample: of a host's steps, and a run's hosts.
REPLAYED_STEPS = 32
REPLAYED_EVENTS = 40_000  # Unless that is under five steps.
MOST_REPLAYED_EVENTS = 500_000
REPLAYED_HOSTS = 64
REPLAYED_PIECES = 1_500_000
