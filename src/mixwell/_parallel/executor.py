"""Threaded passes over blocks of rows.

Block boundaries and the order of merging depend only on the shape of the data, so results are bitwise identical
for any number of threads.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from .._kernels import Rows, drain_partials
from .._typing import Floats
from .pool import Job, resolve_thread_count, run_tasks
from .ranges import MAX_TASKS, count_tasks

_MAX_BLOCK_CYCLES = 100_000_000  # Ctrl-C is noticed between blocks
_MAX_BLOCK_ROWS = 1 << 18  # bounds a block's temporary arrays
_MAX_CONVERTED_BYTES = 4 << 20  # of a block whose rows are converted on each read
_TILE_VALUES = 1 << 17
_MAX_PARTIALS_BYTES = 16 << 20  # on any number of threads
# With many threads, each may have one partial result of up to the first size, or several within the second.
_MAX_PARTIAL_BYTES_PER_THREAD, _MAX_SMALL_PARTIALS_BYTES_PER_THREAD = 32 << 20, 1 << 20
_MIN_CYCLES_PER_MERGED_VALUE = 64  # keeps the merge of further partial results at about 2% of the pass

# Adds a block's statistics to an array, but only those in range `shard` of `n_shards` disjoint ranges of that array.
type AccumulateShard = Callable[[Block, Floats, int, int], None]


class RowSource(Protocol):
    """What the executor needs of a data set in memory."""

    n_rows: int
    n_features: int
    row_bytes: float
    n_threads: int | None

    @property
    def is_zero_copy(self) -> bool: ...

    def read(self, start: int, stop: int) -> Rows: ...


class Block:
    """A range of rows. A pass may keep in `cache` whatever speeds up the next pass."""

    __slots__ = ("_dataset", "_rows", "cache", "span", "start")

    def __init__(self, dataset: RowSource, start: int, stop: int) -> None:
        self.start, self.span = start, slice(start, stop)
        self.cache: dict[str, Any] = {}
        self._dataset = dataset
        self._rows = dataset.read(start, stop) if dataset.is_zero_copy else None

    def read(self) -> Rows:
        return self._dataset.read(self.start, self.span.stop) if self._rows is None else self._rows

    def iter_tiles(self, values_per_row: int, min_rows: int = 32) -> Iterator[tuple[int, int]]:
        """Yield (start, stop) ranges that cover the block, each small enough to stay in the cache as float64."""
        size = max(min_rows, _TILE_VALUES // values_per_row // 32 * 32)
        return pairwise([*range(self.start, self.span.stop, size), self.span.stop])


class BlockExecutor[Source: RowSource = Any]:
    """Runs passes over `dataset` that cost about `cycles_per_row` processor cycles for each row."""

    def __init__(self, dataset: Source, cycles_per_row: float) -> None:
        self.dataset, self.cycles_per_row = dataset, cycles_per_row
        n_rows = dataset.n_rows
        max_rows = min(_MAX_BLOCK_ROWS, _MAX_BLOCK_CYCLES / cycles_per_row)
        if not dataset.is_zero_copy:
            max_rows = min(max_rows, _MAX_CONVERTED_BYTES / (8 * dataset.n_features))
        n_blocks = count_tasks(n_rows * cycles_per_row)
        while n_rows > n_blocks * max_rows:
            n_blocks *= 2
        size = 32 * math.ceil(n_rows / n_blocks / 32)
        self.blocks = [Block(dataset, start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
        self._buffer_pool: list[Floats] = []  # zeros, reused to avoid page faults; one array for each concurrent pass

    def count_threads(self) -> int:
        return 1 if len(self.blocks) == 1 else resolve_thread_count(self.dataset.n_threads)

    def map[Result](self, function: Callable[[Block], Result]) -> list[Result]:
        """Return the result of `function` for each block, in order."""
        blocks = self.blocks
        if len(blocks) == 1:
            return [function(blocks[0])]
        results: list[Any] = [None] * len(blocks)

        def map_block(index: int, job: Job) -> None:
            results[index] = function(blocks[index])

        run_tasks(map_block, len(blocks), self.dataset.n_threads)
        return results

    def _count_resident_partials(self, size: int) -> int:
        """Return how many partial results of `size` values may be held at once, on any number of threads."""
        input_bytes = self.dataset.n_rows * self.dataset.row_bytes if self.dataset.is_zero_copy else 0
        return int(max(2, _MAX_PARTIALS_BYTES / (8 * size), min(16, input_bytes / (64 * size))))

    def count_partials(self, size: int, min_rows: float, max_shards: int = 1) -> int:
        """Return how many partial results of `size` values `reduce` uses, with at least `min_rows` rows for each."""
        n_rows = self.dataset.n_rows
        n_affordable = n_rows * self.cycles_per_row / (_MIN_CYCLES_PER_MERGED_VALUE * size)
        count = max(self._count_resident_partials(size), min(n_affordable, 2 * MAX_TASKS / max_shards))
        return min(len(self.blocks), 1 << int(math.log2(min(MAX_TASKS, count, max(1, n_rows / min_rows)))))

    def reduce(self, accumulate: Callable[[Block, Floats], None], total: Floats, min_rows: float) -> Floats:
        """Add the statistics of all blocks to `total`. `accumulate` adds one block's to an array of that shape."""
        if len(self.blocks) == 1:
            accumulate(self.blocks[0], total)
            return total
        return self.reduce_shards(lambda block, sums, shard, n_shards: accumulate(block, sums), total, min_rows, 1)

    def reduce_shards(self, accumulate: AccumulateShard, total: Floats, min_rows: float, max_shards: int) -> Floats:
        """Like `reduce`, with up to `max_shards` tasks for each partial result.

        The partial results are computed in rounds, to bound their memory, and added to `total` in order. The size of
        a round and the number of shards depend on the number of threads, but the result depends on neither.
        """
        blocks, size, n_threads = self.blocks, total.size, self.count_threads()
        if len(blocks) == 1:
            accumulate(blocks[0], total, 0, 1)
            return total
        max_shards = max_shards if self.dataset.is_zero_copy else 1  # each shard would convert the rows again
        n_partials = self.count_partials(size, min_rows, max_shards)
        bytes_per_thread = min(max(8 * size, _MAX_SMALL_PARTIALS_BYTES_PER_THREAD), _MAX_PARTIAL_BYTES_PER_THREAD)
        round_size = max(self._count_resident_partials(size), n_threads * bytes_per_thread // (8 * size))
        if n_threads < round_size < n_partials:
            round_size -= round_size % n_threads
        round_size, n_shards = min(round_size, n_partials), 1
        if round_size % n_threads and round_size < 4 * n_threads:
            n_shards = min(max_shards, 4 * n_threads // round_size, 2 * len(blocks) // round_size)
        buffers = self._take_buffers(round_size - (round_size == n_partials), size)

        def fill_shard(first_partial: int, task_index: int, job: Job) -> None:
            offset, shard = divmod(task_index, n_shards)
            index = first_partial + offset
            sums = buffers[offset - (first_partial == 0), :size].reshape(total.shape) if index else total
            for block in blocks[index * len(blocks) // n_partials : (index + 1) * len(blocks) // n_partials]:
                if not job.stopped:
                    accumulate(block, sums, shard, n_shards)

        for first in range(0, n_partials, round_size):
            count = min(round_size, n_partials - first)
            run_tasks(partial(fill_shard, first), count * n_shards, n_threads)
            drain_partials(buffers[: count - (first == 0)], total, n_threads)
        self._buffer_pool.append(buffers)
        return total

    def _take_buffers(self, count: int, size: int) -> Floats:
        shape = count, size + 16 - size % 8  # the padding keeps two buffers from sharing a cache line
        try:
            buffers = self._buffer_pool.pop()
        except IndexError:
            return np.zeros(shape)
        return buffers if buffers.shape == shape else np.zeros(shape)
