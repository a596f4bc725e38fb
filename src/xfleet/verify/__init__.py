"""Runs a SavedModel and its transformed copy in TensorFlow, to see whether they agree."""

from xfleet.verify._checks import Check, seeded, verify

__all__: list[str] = []
