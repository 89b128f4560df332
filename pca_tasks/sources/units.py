"""How the pieces of a source are grouped into units of work, and their rows into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pca_tasks.executors import Executor
from pca_tasks.sources.splits import BATCH_BYTES, Batch, Piece, size_of

_MIN_UNIT_CELLS, _MAX_UNIT_CELLS = 1_000_000, 16_000_000
_ROWS_FOR_A_GROUP = 170
_SHARED_UNIT_CELLS = 4_000_000


@dataclass(frozen=True)
class Reading:
    """What a pass reads of each row."""

    names: tuple[str, ...]
    width: int  # cells in a row, counting each element of a vector
    groups: int = 1  # that each have a result of their own for a batch

    @property
    def batch_rows(self) -> int:
        """About a cache's worth, but long enough that a batch repays its d × d results."""
        by_cache = min(1_200_000 // self.width, 65_536)
        by_results = 8 * self.width
        if self.groups > 1:
            by_results = max(by_results, _ROWS_FOR_A_GROUP * self.groups)
        return max(by_cache, min(by_results, 8_000_000 // self.width), 1)


@dataclass(frozen=True)
class Unit:
    """What one call on one worker handles."""

    number: int
    pieces: tuple[Piece, ...]
    reading: Reading

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def __iter__(self) -> Iterator[Batch]:
        """Its batches. Short ones are joined, since each costs as much to handle as a long one."""
        held: list[Batch] = []
        rows, size, full = 0, 0, self.reading.batch_rows
        for piece in self.pieces:
            for batch in piece.batches(self.reading.names, full):
                if held and (rows + len(batch) > full or size > BATCH_BYTES // 2 or not _can_follow(held[-1], batch)):
                    yield _joined(held)
                    held, rows, size = [], 0, 0
                if not held and 4 * len(batch) > full:
                    yield batch
                else:
                    held.append(batch)
                    rows += len(batch)
                    size += batch.data.get_total_buffer_size()
        if held:
            yield _joined(held)


def units(
    pieces: Sequence[Piece], reading: Reading, executor: Executor, *, per_input: bool, small: bool
) -> Iterator[Unit]:
    """Group small pieces, and share out those too big for one thread, so that every worker has work.

    With `per_input` no unit spans two inputs. `small` is for results that grow with the rows.
    """
    total = sum(piece.rows for piece in pieces)
    cells = min(max(total * reading.width // (8 * executor.workers), _MIN_UNIT_CELLS), _MAX_UNIT_CELLS)
    most_rows = max(cells // reading.width, reading.batch_rows)
    too_big = total
    if executor.shares_memory and executor.workers > 1:
        too_big = max(total // (2 * executor.workers) + total // 50, 2 * most_rows)
    if small and executor.shares_memory:
        too_big = min(too_big, 2 * _MAX_UNIT_CELLS // reading.width)

    def groups() -> Iterator[list[Piece]]:
        group: list[Piece] = []
        rows = size = 0
        for piece in pieces:
            piece_size = 0
            if small:
                piece_size = piece.unsized_bytes(reading.names)
            is_full = rows + piece.rows > most_rows or size + piece_size > BATCH_BYTES
            is_shared = piece.rows > too_big or (piece_size > 2 * BATCH_BYTES and executor.shares_memory)
            if group and (is_full or is_shared or (per_input and piece.origin.name != group[0].origin.name)):
                yield group
                group, rows, size = [], 0, 0
            if is_shared:
                yield from _shared(piece, reading)
            else:
                group.append(piece)
                rows += piece.rows
                size += piece_size
        if group:
            yield group

    return (Unit(number, tuple(group), reading) for number, group in enumerate(groups()))


def _can_follow(last: Batch, batch: Batch) -> bool:
    adjacent = last.position + len(last) == batch.position
    return adjacent and last.origin.marks == batch.origin.marks and last.data.schema.equals(batch.data.schema)


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        data = batches[0].data
    else:
        data = pa.concat_batches([batch.data for batch in batches])
    return Batch(data, tuple(piece for batch in batches for piece in batch.pieces))


def _shared(piece: Piece, reading: Reading) -> Iterator[list[Piece]]:
    """Decode here, in order, and hand the batches to the workers."""
    group: list[Piece] = []
    size = 0
    for batch in piece.batches(reading.names, reading.batch_rows):
        group += batch.pieces
        size += size_of(batch.data)
        if (len(group) + 1) * reading.batch_rows * reading.width > _SHARED_UNIT_CELLS or size > 0.9 * BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
