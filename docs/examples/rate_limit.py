"""Each user may make so many calls in each period."""

import threading
import time
from collections import Counter
from collections.abc import Callable

from sansio_mcp import App, Context, ToolError

app = App("limited")


def rate_limit(calls: int, seconds: float, clock: Callable[[], float] = time.monotonic) -> Callable[[Context], None]:
    counts: Counter[str | None] = Counter()
    lock, window = threading.Lock(), 0.0

    def middleware(ctx: Context) -> None:
        nonlocal window
        if ctx.method in ("tools/call", "completion/complete"):
            with lock:
                if window != (window := clock() // seconds):
                    counts.clear()
                counts[ctx.principal] += 1
                if counts[ctx.principal] > calls:
                    raise ToolError(f"At most {calls} calls in {seconds} s; try again shortly.")

    return middleware


app.middleware(rate_limit(600, 60))
