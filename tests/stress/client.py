"""python -m tests.stress.client RUNTIME SCENARIO COUNT [URL...] prints its figures as JSON."""

import asyncio
import gc
import importlib
import inspect
import json
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from sansio_mcp import Limits, McpError
from tests.stress.census import census, leaked, memory

_RESULT = {"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
_RESULT |= {"ttlMs": 0, "cacheScope": "private", "content": [], "structuredContent": 3}
# A server that starts in a millisecond, and says the same to every request.
PARROT = ["sed", "-unE", rf's/.*"id":([0-9]+).*/{{"jsonrpc":"2.0","id":\1,"result":{json.dumps(_RESULT)}}}/p']
BATCH = 100


async def settled(value):
    return await value if inspect.isawaitable(value) else value


class Host:
    """Each scenario is written once, as a coroutine. On a blocking adapter it never suspends."""

    def __init__(self, runtime):
        self.runtime, self.awaits = runtime, runtime not in ("threads", "sockets")
        self._connect = importlib.import_module(f"sansio_mcp_adapters.{runtime}").connect
        if runtime == "trio":
            importlib.import_module("trio")

    def run(self, scenario, *args):
        if self.runtime == "trio":
            return sys.modules["trio"].run(scenario, *args)
        if self.awaits:
            return asyncio.run(scenario(*args))
        try:
            scenario(*args).send(None)
        except StopIteration as stop:
            return stop.value

    @asynccontextmanager
    async def connect(self, target, **options):
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context if self.awaits else stack.enter_context
            yield await settled(enter(self._connect(target, **options)))

    async def sleep(self, seconds):
        await settled((anyio if self.awaits else time).sleep(seconds))

    async def batch(self, client, name, arguments, **options):
        """Makes the calls at once, and gives each one's result or error."""
        outcomes = [None] * len(arguments)

        async def finish(index, function, *args, **options):
            try:
                outcomes[index] = await settled(function(*args, **options))
            except McpError as error:
                outcomes[index] = error

        if self.awaits:
            async with anyio.create_task_group() as group:
                for index, each in enumerate(arguments):
                    group.start_soon(lambda i=index, each=each: finish(i, client.call_tool, name, each, **options))
        else:
            for index, future in enumerate([client.submit_tool(name, each, **options) for each in arguments]):
                await finish(index, future.result)
        return outcomes

    async def calls(self, count):
        """The memory of both sides after each tenth of the calls."""
        samples = []
        async with self.connect([sys.executable, "-m", "tests.stress.server", self.runtime, "stdio"]) as client:
            server = (await settled(client.call_tool("pid"))).structured_content
            for done in range(0, count, BATCH):
                results = await self.batch(client, "add", [{"a": done, "b": b} for b in range(BATCH)])
                assert [result.structured_content for result in results] == list(range(done, done + BATCH))
                if (done + BATCH) % (count // 10) == 0:
                    samples.append({"client": memory(), "server": memory(server)})
        return samples

    async def unanswered(self, count):
        """Large calls to a server that stops reading after it has introduced itself."""
        limits, endings = Limits(close_time=0.05, queued_bytes=3_000_000), set()
        arguments = [{"text": "x" * 100_000}] * 20
        deaf = ["sh", "-c", '"$@"; exec sleep 600', "sh", *PARROT[:-1], PARROT[-1] + ";q"]
        async with self.connect(deaf, limits=limits) as client:
            for done in range(0, count, len(arguments)):
                endings |= {type(it).__name__ for it in await self.batch(client, "echo", arguments, timeout=0.01)}
                gc.collect()  # a dropped connection is a cycle, and too few objects are made to set the collector off
                if not done:
                    before = memory()
            return {"growth": memory() - before, "endings": sorted(endings)}

    async def cycles(self, count, *urls):
        async def cycle():
            for target in (*urls, PARROT):
                async with self.connect(target) as client:
                    assert (await settled(client.call_tool("add", {"a": 1, "b": 2}))).structured_content == 3

        await cycle()
        await self.sleep(0.05)
        before, size = census(), memory()
        for _ in range(count):
            await cycle()
        deadline = time.monotonic() + 10
        while leaked(before, census()) and time.monotonic() < deadline:
            await self.sleep(0.02)
        return {"leaked": leaked(before, census()), "growth": memory() - size}

    async def cycle(self, target):
        async with self.connect(target) as client:
            for _ in range(2):
                await settled(client.call_tool("add", {"a": 1, "b": 2}))
            if not self.awaits:
                await self.batch(client, "add", [{"a": 1, "b": 2}] * 2)

    async def forever(self, target, ready):
        ready()
        while True:
            await self.cycle(target)


if __name__ == "__main__":
    runtime, scenario, count, *urls = sys.argv[1:]
    host = Host(runtime)
    print(json.dumps(host.run(getattr(host, scenario), int(count), *urls)))
