"""A warehouse in PostgreSQL."""

import contextlib
import datetime
import re
import struct
import zlib
from collections.abc import Iterator, Sequence

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import TupleRow

from .._errors import Error, SettingsError
from .._partition import PartitionKey
from ._tables import BLOCK_BYTES, KEY, Load, Tables

__all__ = ["Postgres"]

_Connection = psycopg.Connection[TupleRow]

# libpq would take the rest of a password with an @ or a / for the host or the database, and quote that in its errors.
_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?")
# Each side notices within a minute that the other has vanished. A mirror's locks would otherwise stay for hours.
_KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
_DEFAULTS = make_conninfo("application_name=sinkworker connect_timeout=10", **_KEEPALIVES)
_SETTINGS = "; ".join(
    [
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",  # So that it sees what was committed while it waited.
        "SET LOCAL datestyle = iso",
        "SET LOCAL enable_seqscan = off",  # After one large partition, the statistics say that every key is as large.
        "SET LOCAL jit = off",
        *(f"SET LOCAL tcp_{name} = {value}" for name, value in _KEEPALIVES.items()),
    ]
)

# COPY's binary format needs no escaping, and is the cheapest for the server.
_COPY = f"COPY sinkworker_rows ({KEY}, run_id, row_index, data) FROM STDIN (FORMAT binary)"
_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_DAY_ZERO = datetime.date(2000, 1, 1)


class Postgres(Tables[_Connection]):
    """The tables in the current schema of the database at a postgresql:// URL. libpq's PG* variables apply."""

    _LINES = "json_populate_recordset(NULL::sinkworker_partitions, $1::json)"

    def __init__(self, url: str) -> None:
        given = None
        with contextlib.suppress(psycopg.Error, ValueError):  # Their text may have the password.
            given = conninfo_to_dict(url) if _URL.fullmatch(url) else None
        if given is None or not re.fullmatch("[0-9,]*", str(given.get("port", ""))):
            raise SettingsError(
                "the URL must be like postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require; "
                "in a password, write @ as %40, / as %2F and % as %25, or set PGPASSWORD"
            )
        self._conninfo = make_conninfo(_DEFAULTS, **given)
        port = f":{given['port']}" if "port" in given else ""
        self.location = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[_Connection]:
        try:
            with psycopg.connect(self._conninfo, client_encoding="UTF8", cursor_factory=psycopg.RawCursor) as db:
                db.execute(_SETTINGS)
                yield db
        except psycopg.Error as error:
            kind = SettingsError if isinstance(error, psycopg.ProgrammingError) else Error
            raise kind(f"{self.location}: {_cause(error)}") from None

    def _lock(self, db: _Connection, names: Sequence[str]) -> None:
        numbers = sorted({zlib.crc32(name.encode()) - 2**31 for name in names})  # In order, or two could deadlock.
        lock = "SELECT pg_advisory_xact_lock(hashtext('sinkworker'), number) FROM unnest($1::integer[]) AS number"
        db.execute(lock, [numbers])

    def _create(self, db: _Connection, missing: Sequence[str]) -> None:
        super()._create(db, missing)
        if "sinkworker_rows" in missing:
            # Each further column slows loading, and sources seldom share a customer and a query.
            db.execute("CREATE INDEX ON sinkworker_rows (logical_date, customer_id, query_name)")

    def _delete_rows(self, db: _Connection, keys: Sequence[PartitionKey]) -> None:
        """For a list of keys, the planner may compare each with every row."""
        delete = f"DELETE FROM sinkworker_rows WHERE ({KEY}) = ($1, $2, $3, $4)"
        db.cursor().executemany(delete, [tuple(vars(key).values()) for key in keys])

    def _insert_rows(self, db: _Connection, loads: Sequence[Load]) -> None:
        with db.cursor().copy(_COPY) as copy:
            copy.write(_HEADER)
            for load in loads:
                for block in _encode(load):
                    copy.write(block)
            copy.write(_TRAILER)


def _encode(load: Load) -> Iterator[bytes]:
    """Yield a partition's tuples. Each is the number of its fields, and then each field's length and bytes."""
    key = load.key
    day = struct.pack("!i", (datetime.date.fromisoformat(key.logical_date) - _DAY_ZERO).days)
    shared = [key.source.encode(), key.customer_id.encode(), key.query_name.encode(), day, load.run_id.encode()]
    head = struct.pack("!h", len(shared) + 2) + b"".join(struct.pack("!i", len(field)) + field for field in shared)
    index_and_length = struct.Struct("!iqi").pack
    first = 0
    for block in load.reader.iter_payload_blocks(BLOCK_BYTES):
        rows = block.split(b"\n")[:-1]
        yield b"".join([head + index_and_length(8, index, len(row)) + row for index, row in enumerate(rows, first)])
        first += len(rows)


def _cause(error: psycopg.Error) -> str:
    """Leave out the details, which quote rows. A partition that fails is tried alone, so COPY's line is its row."""
    cause = " ".join((error.diag.message_primary or str(error)).split())
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return f"{cause}; grant the user CREATE on the schema, or SELECT, INSERT and DELETE on the tables if they exist"
    line = re.search(r"^COPY sinkworker_rows, line (\d+)", error.diag.context or "", re.MULTILINE)
    return f"{cause}, at row_index {int(line[1]) - 1}" if line else cause
