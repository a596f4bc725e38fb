"""The Beam counters of every job, in one namespace."""

from functools import cache, partial

from apache_beam.metrics import Metrics

from xfleet._ingest.job import PROFILE

NAMESPACE = "xfleet"
_counter = cache(partial(Metrics.counter, NAMESPACE))


def count(**amounts: int | None) -> None:
    for name, amount in amounts.items():
        if amount:
            _counter(name).inc(amount)


def count_duplicates(kind: str, amount: int) -> None:
    """Of what an input of this kind holds."""
    count(**{"duplicate_modules" if kind == PROFILE else "duplicate_nodes": amount})
