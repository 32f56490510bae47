"""Iterators that work ahead of their consumer, in order and in bounded memory."""

import collections
import contextvars
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from cascade3wd_core import hosts

CORES = os.process_cpu_count() or 1


def chunks[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    return map(list, itertools.batched(items, size, strict=False))


def in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int
) -> Iterator[Result]:
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int = 8
) -> Iterator[Result]:
    """`map` on every core. A thread takes `chunk` items at once, to spread the cost of a task."""
    threads = min(CORES, 32)
    parts = in_order(
        lambda part: [*map(function, part)], chunks(items, chunk), threads, 2 * threads
    )
    return itertools.chain.from_iterable(parts)


def ahead[Item](items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """The same items, produced on another thread while the consumer works."""
    iterator = iter(items)
    taken = in_order(lambda _: [*itertools.islice(iterator, 1)], itertools.count(), 1, depth)
    return itertools.chain.from_iterable(itertools.takewhile(bool, taken))


def over_hosts[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], size: int, chunk: int = 8
) -> Iterator[list[Result]]:
    """`threaded` in lists of `size`, one ahead. Each host does a part, and gets all the results."""
    count, index = hosts.count(), hosts.index()

    def own_part(some: list[Item]) -> list[Result]:
        start, stop = (len(some) * host // count for host in (index, index + 1))
        return [*threaded(function, some[start:stop], chunk)]

    for part in ahead(map(own_part, chunks(items, size)), 1):
        yield [*itertools.chain.from_iterable(hosts.gather(part))]
