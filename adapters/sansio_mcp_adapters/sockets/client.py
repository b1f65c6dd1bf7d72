"""The client on a selector. It runs only while a thread waits for it or steps it, and such threads take turns."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from sansio_mcp import ConnectionClosed
from sansio_mcp.client.driver import Driver
from sansio_mcp.driving.scheduler import Operation

from ..looping import Call
from ..reach import looped, targets
from .runtime import Runtime

T = TypeVar("T")


class _Future(Future[T]):
    step_until: Callable[[Call, float | None], None]
    post: Callable[[Call], None]

    def result(self, timeout: float | None = None) -> T:
        self.step_until(self.done, timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.step_until(self.done, timeout)
        return super().exception(0)

    def finish(self, value: T, error: BaseException | None) -> None:
        with suppress(InvalidStateError):  # it has been cancelled
            if error is None:
                self.set_result(value)
            else:
                self.set_exception(error)

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        # A future is finished in the midst of the client's work, and the callback may use the client.
        super().add_done_callback(fn if self.done() else lambda future: self.post(partial(fn, future)))


class Client(looped.BlockingClient):
    def _start(self) -> Driver:
        self._runtime = runtime = Runtime(targets.limits_for_runtime(self._target, self._options))
        try:
            self._calls = looped.Calls(looped.Host(runtime, "sockets"), self._target, self._options)
        except BaseException:
            runtime.close()
            raise
        self._turn = threading.Condition()
        self._stepper: int | None = None
        self._stopped = self._closed = False
        return self._calls.driver

    def step(self, timeout: float = 0) -> None:
        """Let futures, callbacks and notices move on for this long, without waiting for any one of them."""
        if self._driver is not None:
            self._step_until(lambda: False, timeout)

    def _step_until(self, done: Call, timeout: float | None) -> None:
        me, end = threading.get_ident(), monotonic() + (timeout or 0)
        while True:
            left = None if timeout is None else max(end - monotonic(), 0)
            with self._turn:
                free = self._turn.wait_for(lambda: done() or self._stepper in (None, me), left)
                if not free or done() or self._closed:
                    return
                outer, self._stepper = self._stepper, me
            try:
                self._runtime.step(left)
                if self._stopped and outer is None:
                    self._calls.host.close()
                    self._runtime.close()
                    self._closed = True
            finally:
                with self._turn:
                    self._stepper = outer
                    self._turn.notify_all()
            if left == 0:
                return

    def _post(self, function: Call) -> None:
        self._runtime.call_soon(function)
        if self._stepper is not None:
            self._runtime.rouse()

    def _begin(self, steps: Operation[T]) -> _Future[T]:
        future: _Future[T] = _Future()
        future.step_until, future.post = self._step_until, self._post

        def begin() -> None:
            try:
                task = self._calls.begin(steps, future.finish)
            except ConnectionClosed as error:
                return future.finish(None, error)  # type: ignore[arg-type]
            Future.add_done_callback(future, partial(self._ended, task))

        if self._calls.stopping:
            raise ConnectionClosed("The client is closed.")
        self._post(begin)
        return future

    def _ended(self, task: Any, future: Future[Any]) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()
            self._post(partial(self._calls.abandon, task))
            self.step()

    def _submit(self, steps: Operation[T]) -> Future[T]:
        future = self._begin(steps)
        self.step()
        return future

    def _wait(self, steps: Operation[T]) -> T:
        future = self._begin(steps)
        try:
            self._step_until(future.done, None)
        except BaseException:
            future.cancel()
            raise
        if not future.done():
            raise ConnectionClosed("The client is closed.")
        return Future.result(future)

    def _stop(self) -> None:
        self._post(partial(self._calls.stop, partial(setattr, self, "_stopped", True)))
        inside = self._stepper == threading.get_ident()
        # Ctrl-C in the midst of a step may have lost what closing waits for, so this is bounded by its steps' time.
        self._step_until(lambda: self._stopped if inside else self._closed, 5 * self._calls.driver.limits.close_time)
        if not self._stopped:
            self._stopped = True
            self._step_until(lambda: self._closed, 0)


connect = Client.connect
