"""`python -m benchmarks [CASE...]`. docs/performance.md has the method and the figures."""
