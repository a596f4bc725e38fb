"""The output folder: immutable shards, made current by commit files. See docs/output.md."""
