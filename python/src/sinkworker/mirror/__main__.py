"""Keeps a database equal to the latest run of each key in the store."""

import argparse
import hashlib
import logging
import re
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from .. import Error, MirrorError, SettingsError, create_raw_sink
from .._mirror import Mirror, log
from .._partition import checked_part
from .._walk import Selection

if TYPE_CHECKING:
    from .duckdb import DuckDB
    from .postgres import Postgres

_FAILURE, _MISTAKE = 1, 2
_FLAGS = {
    "--source": "only keys with this source",
    "--customer-id": "only keys with this customer_id",
    "--query-name": "only keys with this query_name",
    "--logical-date": "only keys with this logical_date",
    "--from-date": "only keys of this logical_date or a later one",
    "--to-date": "only keys of this logical_date or an earlier one",
    "--name": "the loader's name; the default is made from the database and the selection",
}
_EPILOG = """Rows go to sinkworker_rows, and each key has a line in sinkworker_partitions. NATS_URL, RAW_SINK and the other
variables name the broker and the store, as they do for the sinkworker command. PGPASSWORD gives the password.

example:
  python -m sinkworker.mirror postgresql://loader@localhost/ads --query-name campaign_daily"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        for argument in sys.argv[1:]:
            if re.search("[:=].*@|password", argument):
                message = message.replace(argument, "[URL]").replace(argument.partition("=")[2] or argument, "[URL]")
        super().error(message)


class _OneLine(logging.Formatter):
    """Gives an exception's cause without its traceback, and escapes what a terminal would act on."""

    def format(self, record: logging.LogRecord) -> str:
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        line = f"{self.formatTime(record)} {record.levelname} {record.getMessage()}{cause}"
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def main() -> int:
    parser = _Parser(
        prog="python -m sinkworker.mirror",
        description=__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("url", metavar="URL", help="postgresql://USER@HOST/DATABASE, or duckdb:FILE")
    parser.add_argument("--once", action="store_true", help="exit when the two are equal; this needs no broker")
    for flag, meaning in _FLAGS.items():
        parser.add_argument(flag, action="append", default=[], help=meaning)
    options = vars(parser.parse_args())
    try:
        flags = {flag: _one_value(flag, options[flag[2:].replace("-", "_")]) for flag in _FLAGS}
        parts = _selected(flags)
        Selection(**parts)  # It checks them.
        target = _target(options["url"])
    except (ValueError, SettingsError) as error:
        parser.error(str(error))

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    log.setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        with create_raw_sink() as sink:
            mirror = Mirror(sink, target, parts, threading.Event())
            if options["once"]:
                mirror.once()
            else:
                mirror.introduce()
                name = flags["--name"] or _default_name(target, parts)
                log.info("mirroring to %s, as the loader %s", target.location, name)
                mirror.follow(name)
    except KeyboardInterrupt:
        log.info("the mirror has stopped")
        return _FAILURE if options["once"] else 0
    except MirrorError as error:
        log.error("the rest is mirrored: failures=%d", len(error.failures))
        return _FAILURE
    except (Error, OSError, ValueError) as error:
        log.error("%s", error)
        return _MISTAKE if isinstance(error, (SettingsError, ValueError)) else _FAILURE
    return 0


def _one_value(flag: str, values: Sequence[str]) -> str | None:
    if "" in values:
        raise ValueError(f"{flag} is empty; give it a value, or leave it out")
    if len(set(values)) > 1:
        raise ValueError(f"{flag} is given twice; run a mirror for each value")
    return values[0] if values else None


def _selected(flags: dict[str, str | None]) -> dict[str, str | None]:
    source, customer_id = flags["--source"], flags["--customer-id"]
    date = flags["--logical-date"] and checked_part("logical_date", flags["--logical-date"])
    if customer_id and (source == "google_ads" or (source is None and re.fullmatch(r"\d{3}-\d{3}-\d{4}", customer_id))):
        customer_id = customer_id.replace("-", "")
    if date and (flags["--from-date"] or flags["--to-date"]):
        raise ValueError("give --logical-date or a range of dates, not both")
    return {
        "source": source,
        "customer_id": customer_id,
        "query_name": flags["--query-name"],
        "from_date": date or flags["--from-date"],
        "to_date": date or flags["--to-date"],
    }


def _target(url: str) -> "Postgres | DuckDB":
    scheme, _, path = url.partition(":")
    try:
        if scheme in ("postgresql", "postgres"):
            from .postgres import Postgres

            return Postgres(url)
        if scheme == "duckdb" and path and not path.startswith(("//", ":")):
            from .duckdb import DuckDB

            return DuckDB(path)
    except ImportError as error:
        extra = "duckdb" if scheme == "duckdb" else "postgres"
        raise SettingsError(f"{error}; install sinkworker with its extra {extra}") from None
    raise SettingsError("the URL must be postgresql://USER@HOST/DATABASE, or duckdb:FILE with no // before the file")


def _default_name(target: "Postgres | DuckDB", parts: dict[str, str | None]) -> str:
    """Mirrors that share a name share its events, so only those that do the very same work may."""
    work = repr([target.warehouse_id, target.location, *parts.values()])
    database = re.sub(r"[^A-Za-z0-9]+", "-", target.location.rpartition("/")[2])[:40]
    return f"mirror-{database}-{hashlib.sha256(work.encode(errors='replace')).hexdigest()[:8]}"


def _interrupt(number: int, frame: object) -> NoReturn:
    """The first signal rolls back and gives back the events in hand. A second kills."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main())
