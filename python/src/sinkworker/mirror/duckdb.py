"""A warehouse in a DuckDB file."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence

import duckdb
from duckdb import DuckDBPyConnection

from .._errors import Error, SettingsError, UnavailableError
from .._retry import Deadline
from ._tables import BLOCK_BYTES, Load, Tables

__all__ = ["DuckDB"]

_SECONDS_FOR_A_READER = 3
_STATEMENT_BYTES = 4 << 20
_PARTITION = '"source": "text", "customer_id": "text", "query_name": "text", "logical_date": "date", "run_id": "text"'
# Rows travel as text in one parameter. That is many times faster than one each, and leaves no file of them behind.
_INSERT = f"""INSERT INTO sinkworker_rows (source, customer_id, query_name, logical_date, run_id, row_index, data)
    SELECT source, customer_id, query_name, logical_date, run_id,
        unnest(range(start, start + len(lines))), unnest(lines)
    FROM (
        SELECT *, string_split(block, chr(10)) AS lines
        FROM (SELECT unnest(from_json($1, '[{{{_PARTITION}, "start": "bigint", "block": "text"}}]'), recursive := true))
    )"""


class DuckDB(Tables[DuckDBPyConnection]):
    """The tables in a file. Only one process can have that open, so it is closed after each transaction."""

    _LINES = f"""(SELECT unnest(from_json($1, '[{{{_PARTITION}, "record_count": "bigint"}}]'), recursive := true))"""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.location = os.path.abspath(os.path.expanduser(path))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[DuckDBPyConnection]:
        try:
            with self._open() as db:
                # DuckDB opens a CSV, JSON or Parquet file as a database in memory, which would keep nothing.
                if db.execute("FROM duckdb_databases() WHERE NOT internal AND path IS NULL").fetchall():
                    raise SettingsError(f"{self.location} is not a DuckDB database; name another file")
                db.begin()
                yield db
                db.commit()
        except duckdb.Error as error:
            kind = SettingsError if isinstance(error, (duckdb.CatalogException, duckdb.BinderException)) else Error
            cause = re.split(r" +Input: |\n", str(error))[0]  # The rest quotes rows.
            raise kind(f"{self.location}: {cause}") from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB has caught the KeyboardInterrupt.
                raise KeyboardInterrupt from None
            raise

    def _open(self) -> DuckDBPyConnection:
        """A short query of someone else's is no outage. DuckDB itself does not wait for one."""
        deadline = Deadline(_SECONDS_FOR_A_READER)
        while not deadline.passed:
            try:
                return duckdb.connect(self.location)
            except duckdb.IOException as error:
                if "Could not set lock" not in str(error):
                    raise
            time.sleep(0.05)
        raise UnavailableError(f"another process has {self.location} open")

    def _lock(self, db: DuckDBPyConnection, names: Sequence[str]) -> None:
        """Opening the file has locked all of it."""

    def _insert_rows(self, db: DuckDBPyConnection, loads: Sequence[Load]) -> None:
        blocks: list[dict[str, object]] = []
        size = 0
        for key, run_id, reader in loads:
            start = 0
            for block in reader.iter_payload_blocks(BLOCK_BYTES):
                blocks.append({**vars(key), "run_id": run_id, "start": start, "block": block[:-1].decode()})
                start += block.count(b"\n")
                size += len(block)
                if size >= _STATEMENT_BYTES:
                    db.execute(_INSERT, [json.dumps(blocks)])
                    blocks, size = [], 0
        db.execute(_INSERT, [json.dumps(blocks)])
