"""Works ahead of a reader, on threads that never outlast the work."""

import collections
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def ahead(work: Callable[[_Item], _Result], items: Iterable[_Item], count: int, threads: int) -> Iterator[_Result]:
    """Like `map`, with up to `count` results begun and not yet taken.

    A ThreadPoolExecutor would refuse once the main thread has returned. A thread for each item would have to get its
    memory from the system anew.
    """
    lock = threading.Lock()
    waiting: collections.deque[tuple[_Item, Future[_Result]]] = collections.deque()
    working = 0

    def work_until_none_waits() -> None:
        nonlocal working
        while True:
            with lock:
                if not waiting:
                    working -= 1
                    return
                item, future = waiting.popleft()
            try:
                future.set_result(work(item))
            except BaseException as error:  # noqa: BLE001
                future.set_exception(error)

    results: collections.deque[Future[_Result]] = collections.deque()
    for item in items:
        results.append(Future())
        with lock:
            waiting.append((item, results[-1]))
            if working < threads:
                threading.Thread(target=work_until_none_waits, name="sinkworker read", daemon=False).start()
                working += 1
        if len(results) == count:
            yield results.popleft().result()
    while results:
        yield results.popleft().result()
