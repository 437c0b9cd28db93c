"""A thread for blocking work, which does its jobs in the order that they were given."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Worker:
    """`failed` hears, on the thread, of any job that raises, whether or not someone waits for it."""

    def __init__(self, name: str, failed: Callable[[Exception], None]) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._failed = failed

    def submit[**P, T](self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """May be called from any thread."""

        def watched() -> T:
            try:
                return job(*args, **kwargs)
            except Exception as error:
                self._failed(error)
                raise

        return self._thread.submit(watched)

    def run[**P, T](self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Like `submit`, for the event loop. The job is queued at once, before anything is awaited."""
        result = asyncio.wrap_future(self.submit(job, *args, **kwargs))
        # `failed` has the error, so asyncio need not complain that nobody fetched it.
        result.add_done_callback(lambda done: done.cancelled() or done.exception())
        return result

    async def idle(self) -> None:
        """Wait for the jobs given so far."""
        await self.run(lambda: None)

    async def close(self) -> None:
        await self.idle()
        self._thread.shutdown()
