"""A warehouse's tables, and all that is done with them in the same SQL on each database."""

import abc
import contextlib
import json
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .._errors import SettingsError
from .._partition import PartitionKey
from .._reader import PartitionReader

VERSION = 1
BLOCK_BYTES = 128 << 10
KEY = "source, customer_id, query_name, logical_date"
_KEY_COLUMNS = """
    source text COLLATE "C" NOT NULL, customer_id text COLLATE "C" NOT NULL, query_name text COLLATE "C" NOT NULL,
    logical_date date NOT NULL"""
_TABLES = {
    # Unlike jsonb, json keeps the text as it is.
    "sinkworker_rows": f"{_KEY_COLUMNS}, run_id text NOT NULL, row_index bigint NOT NULL, data json NOT NULL",
    "sinkworker_partitions": f"{_KEY_COLUMNS}, run_id text NOT NULL, record_count bigint NOT NULL, PRIMARY KEY ({KEY})",
    "sinkworker_mirror": "version integer NOT NULL, store_id text NOT NULL, warehouse_id text NOT NULL",
}
_HOLDINGS = "SELECT source, customer_id, query_name, CAST(logical_date AS text), run_id FROM sinkworker_partitions"


class Load(NamedTuple):
    key: PartitionKey
    run_id: str
    reader: PartitionReader


class _Result(Protocol):
    def fetchall(self) -> Sequence[tuple[Any, ...]]: ...


class _Connection(Protocol):
    def execute(self, query: str, parameters: Sequence[object] = ..., /) -> _Result: ...


Connection = TypeVar("Connection", bound=_Connection)


class Tables(abc.ABC, Generic[Connection]):
    """A `SharedTarget` in a database. It connects for each transaction, so nothing goes stale or needs closing."""

    location: str
    """Names the database, without any secret."""
    warehouse_id = ""
    """Tells it from others of that name, once `remember_store` has returned."""

    _LINES: str
    """SQL that reads its one parameter, a JSON array of objects, as lines of sinkworker_partitions."""
    _changes: dict[PartitionKey, Load | None] | None = None
    """What the open transaction will write."""

    def holdings(self) -> Mapping[PartitionKey, str]:
        with self._transaction() as db:
            return _holdings(db.execute(_HOLDINGS)) if "sinkworker_partitions" not in _missing_tables(db) else {}

    def replace(self, key: PartitionKey, run_id: str, reader: PartitionReader) -> None:
        self._change(key, Load(key, run_id, reader))

    def remove(self, key: PartitionKey) -> None:
        self._change(key, None)

    def remember_store(self, store_id: str) -> None:
        with self._transaction() as db:
            self._lock(db, ["tables"])
            missing = _missing_tables(db)
            known = [] if "sinkworker_mirror" in missing else _identity(db)
            version, its_store, self.warehouse_id = known[0] if known else (VERSION, store_id, secrets.token_hex(16))
            if version > VERSION:
                raise SettingsError(f"the tables of {self.location} are of version {version}; upgrade sinkworker")
            if its_store != store_id:
                raise SettingsError(
                    f"{self.location} mirrors the store {its_store}, and this is the store {store_id}; check the "
                    "RAW_SINK variables. If the store was replaced on purpose, put its ID in sinkworker_mirror.store_id"
                )
            self._create(db, missing)
            if not known:
                db.execute("INSERT INTO sinkworker_mirror VALUES ($1, $2, $3)", [version, store_id, self.warehouse_id])

    @contextlib.contextmanager
    def lock_keys(self, keys: Sequence[PartitionKey]) -> Iterator[Mapping[PartitionKey, str]]:
        with self._transaction() as db:
            self._lock(db, ["/".join(vars(key).values()) for key in keys])
            self._changes = {}
            try:
                yield _holdings(self._execute_on(db, _HOLDINGS, keys))
                if self._changes:
                    self._write(db, self._changes)
            finally:
                self._changes = None

    def _change(self, key: PartitionKey, load: Load | None) -> None:
        if self._changes is not None:
            self._changes[key] = load
            return
        with self.lock_keys([key]):
            self._change(key, load)

    def _write(self, db: Connection, changes: Mapping[PartitionKey, Load | None]) -> None:
        self._delete_rows(db, list(changes))
        self._execute_on(db, "DELETE FROM sinkworker_partitions", list(changes))
        if loads := [load for load in changes.values() if load]:
            self._insert_rows(db, loads)
            lines = [
                {**vars(key), "run_id": run_id, "record_count": reader.read_metadata()["record_count"]}
                for key, run_id, reader in loads
            ]
            columns = f"{KEY}, run_id, record_count"
            insert = f"INSERT INTO sinkworker_partitions ({columns}) SELECT {columns} FROM {self._LINES} AS lines"
            db.execute(insert, [json.dumps(lines)])

    def _delete_rows(self, db: Connection, keys: Sequence[PartitionKey]) -> None:
        self._execute_on(db, "DELETE FROM sinkworker_rows", keys)

    def _execute_on(self, db: Connection, statement: str, keys: Sequence[PartitionKey]) -> _Result:
        only_keys = f"WHERE ({KEY}) IN (SELECT {KEY} FROM {self._LINES} AS lines)"
        return db.execute(f"{statement} {only_keys}", [json.dumps([vars(key) for key in keys])])

    def _create(self, db: Connection, missing: Sequence[str]) -> None:
        for table in missing:
            db.execute(f"CREATE TABLE {table} ({_TABLES[table]})")
        if {"sinkworker_rows", "sinkworker_partitions"}.intersection(missing):
            # If one of the two was dropped, the lines must say what rows there are.
            db.execute("DELETE FROM sinkworker_partitions")
            count = f"SELECT {KEY}, max(run_id), count(*) FROM sinkworker_rows GROUP BY {KEY}"
            db.execute(f"INSERT INTO sinkworker_partitions {count}")

    @abc.abstractmethod
    def _transaction(self) -> contextlib.AbstractContextManager[Connection]:
        """Connect, and commit if the block succeeds. The database's errors become ours, without rows or passwords."""

    @abc.abstractmethod
    def _lock(self, db: Connection, names: Sequence[str]) -> None:
        """Wait for any transaction that has locked one of the names. Later statements see what it has committed."""

    @abc.abstractmethod
    def _insert_rows(self, db: Connection, loads: Sequence[Load]) -> None: ...


def _missing_tables(db: _Connection) -> list[str]:
    query = """SELECT table_name FROM information_schema.tables
        WHERE table_catalog = current_database() AND table_schema = current_schema()"""
    present = {name for (name,) in db.execute(query).fetchall()}
    return [table for table in _TABLES if table not in present]


def _identity(db: _Connection) -> Sequence[tuple[int, str, str]]:
    return db.execute("SELECT version, store_id, warehouse_id FROM sinkworker_mirror").fetchall()


def _holdings(lines: _Result) -> dict[PartitionKey, str]:
    return {PartitionKey(*map(sys.intern, key)): sys.intern(run_id) for *key, run_id in lines.fetchall()}
