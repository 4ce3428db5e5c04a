"""The two passes over the partitions."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from .._partition import ID_FIELDS, PartitionID
from .._reader import BLOCK_BYTES, PartitionReader, damage, occurrences
from .._store import Store
from .ahead import ahead
from .columns import Json, MisfitError, Table
from .shape import RowShape
from .values import Members, parse_row

_IDENTITY = [pa.field(f"_{name}", pa.date32() if name == "logical_date" else pa.string()) for name in ID_FIELDS]
_REST = Json().field("_rest")
_PARTITIONS_AHEAD = 8
_BATCHES_AHEAD = 8
_PARSERS = min(pa.cpu_count(), 4)
_BATCH_CELLS = 2_000_000


def read(store: Store, partitions: list[PartitionID]) -> pa.RecordBatchReader:
    table = _choose_columns(store, partitions)
    schema = _schema(table)
    batches = _batches(_blocks(store, partitions), lambda: table.width)
    converted = ahead(functools.partial(_convert, table, schema), batches, _BATCHES_AHEAD, _PARSERS)
    return pa.RecordBatchReader.from_batches(schema, _NeverCutShort(converted))


@dataclass(frozen=True)
class _Block:
    partition: PartitionID
    lines: bytes
    count: int


class _Batch:
    """The rows of one record batch, which may be of many small partitions."""

    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks = blocks
        self.lines = b"".join(block.lines for block in blocks)
        self.count = sum(block.count for block in blocks)

    def rows(self) -> Iterator[Members]:
        for block in self.blocks:
            try:
                yield from map(parse_row, io.BytesIO(block.lines))
            except ValueError as error:
                raise damage(block.partition.path, f"a row is not a JSON object: {error}") from None


def _choose_columns(store: Store, partitions: list[PartitionID]) -> Table:
    shape = RowShape()
    table = shape.table()

    def if_misfit(batch: _Batch) -> _Batch | None:
        try:
            table.check(batch.lines, batch.count)
        except MisfitError:
            return batch
        return None

    batches = _batches(_blocks(store, partitions), lambda: table.width)
    for batch in filter(None, ahead(if_misfit, batches, _BATCHES_AHEAD, _PARSERS)):
        # It was cut and checked ahead of its turn, and the table may have grown since.
        for misfit in filter(if_misfit, _batches(batch.blocks, lambda: table.width)):  # noqa: B023
            for row in misfit.rows():
                shape.add_row(row)
            table = shape.table()
    return table


def _schema(table: Table) -> pa.Schema:
    """Name the columns. A row's field whose name the sink needs gets underscores in front, until it is unique."""
    rest = [_REST] if table.has_rest else []
    needed = {field.name for field in (*_IDENTITY, *rest)}
    taken = needed | {field.name for field in table.own_fields}
    fields = []
    for field in table.own_fields:
        names = ("_" * count + field.name for count in itertools.count())
        name = next(name for name in names if name not in taken) if field.name in needed else field.name
        fields.append(field.with_name(name))
    return pa.schema([*_IDENTITY, *fields, *rest])


def _convert(table: Table, schema: pa.Schema, batch: _Batch) -> pa.RecordBatch:
    try:
        arrays = table.parse(batch.lines, batch.count)
    except MisfitError:
        arrays = table.convert(batch.rows())
    block_of_row = pa.concat_arrays([pa.repeat(index, block.count) for index, block in enumerate(batch.blocks)])
    identity = []
    for name, field in zip(ID_FIELDS, _IDENTITY, strict=True):
        parts = pa.array([block.partition.fields[name] for block in batch.blocks], pa.string()).cast(field.type)
        identity.append(parts.take(block_of_row))
    return pa.RecordBatch.from_arrays([*identity, *arrays], schema=schema)


def _blocks(store: Store, partitions: list[PartitionID]) -> Iterator[_Block]:
    def begin(partition: PartitionID) -> Iterator[_Block]:
        """Read enough that a small partition needs no more requests."""
        payload = PartitionReader(store, partition)._blocks(BLOCK_BYTES)
        blocks = (_Block(partition, lines, len(indexes)) for lines, indexes in payload)
        return itertools.chain(list(itertools.islice(blocks, 2)), blocks)

    return itertools.chain.from_iterable(ahead(begin, partitions, _PARTITIONS_AHEAD, _PARTITIONS_AHEAD))


def _batches(blocks: Iterable[_Block], width: Callable[[], int]) -> Iterator[_Batch]:
    """Join small blocks, and cut those that would be too large as columns, where even an absent field takes room."""
    held: list[_Block] = []
    size = objects = 0
    for whole in blocks:
        for block, its_objects in _cut(whole, _BATCH_CELLS // width()):
            if held and (size + len(block.lines) > BLOCK_BYTES or (objects + its_objects) * width() > _BATCH_CELLS):
                yield _Batch(held)
                held, size, objects = [], 0, 0
            held.append(block)
            size += len(block.lines)
            objects += its_objects
    if held:
        yield _Batch(held)


def _cut(block: _Block, max_objects: int) -> Iterator[tuple[_Block, int]]:
    """Yield parts that have one row or at most about `max_objects` objects, each with its number of objects."""
    lines = block.lines
    objects = max(occurrences(b"{", lines), block.count)
    if objects <= max_objects or block.count < 2:
        yield block, objects
        return
    middle = (lines.rfind(b"\n", 0, len(lines) // 2) + 1) or (lines.index(b"\n") + 1)
    for half in (lines[:middle], lines[middle:]):
        yield from _cut(_Block(block.partition, half, occurrences(b"\n", half)), max_objects)


class _NeverCutShort(Iterator[pa.RecordBatch]):
    """Repeats a failure to whoever reads on. A generator would then seem to have ended well."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._failure: BaseException | None = None

    def __next__(self) -> pa.RecordBatch:
        if self._failure:
            raise self._failure
        try:
            return next(self._batches)
        except BaseException as failure:
            self._failure = failure
            raise
