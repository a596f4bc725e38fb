"""All that is particular to a runtime or a profiler."""
