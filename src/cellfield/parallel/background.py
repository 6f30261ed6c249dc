"""A job that runs beside another, since many steps keep only one core busy."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from threading import Thread
from types import TracebackType
from typing import Generic, Self, TypeVar

import numba

from cellfield.core.progress import Progress

_Result = TypeVar("_Result")

_REPORT_EVERY_S = 0.2


class Background(Generic[_Result]):
    """Starts `work` with half the allowed threads. With only one, it waits until `result` asks for it.

    `work` must change nothing that others use. It gets a function for its progress, which stops it once the
    `with` block has been left.
    """

    def __init__(self, work: Callable[[Progress], _Result]) -> None:
        self._work, self._n_threads = work, numba.get_num_threads() // 2
        self._future: Future[_Result] = Future()
        self._share, self._is_wanted = 0.0, True

    def __enter__(self) -> Self:
        if self._n_threads:
            # A daemon, so that Ctrl-C need not wait for it.
            Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_wanted = False
        if self._n_threads and error is None:
            wait([self._future])

    def result(self, progress: Progress) -> _Result:
        """What `work` returns or raises. `progress` is called on this thread."""
        if not self._n_threads:
            return self._work(progress)
        progress(self._share)
        while not wait([self._future], _REPORT_EVERY_S).done:
            progress(self._share)
        return self._future.result()

    def _run(self) -> None:
        numba.set_num_threads(self._n_threads)
        try:
            self._future.set_result(self._work(self._advance))
        except BaseException as error:
            self._future.set_exception(error)

    def _advance(self, share: float) -> None:
        if not self._is_wanted:
            raise CancelledError
        self._share = share
