"""Targets for `sink.mirror`, and the command `python -m sinkworker.mirror`.

`sinkworker.mirror.postgres.Postgres` needs the extra postgres, and `sinkworker.mirror.duckdb.DuckDB` the extra duckdb.
"""
