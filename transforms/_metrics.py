"""The Beam counters of every job, in one namespace."""

from apache_beam.metrics import Metrics

NAMESPACE = "xfleet"


def count(**amounts: int | None) -> None:
    for name, amount in amounts.items():
        if amount:
            Metrics.counter(NAMESPACE, name).inc(amount)
