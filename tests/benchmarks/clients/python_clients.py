"""Usage: python_clients.py CLIENT SERVER-COMMAND...  Prints each column's latencies and duration as JSON."""

import asyncio
import importlib
import json
import sys
from collections import deque
from time import perf_counter as clock

import anyio

name, *command = sys.argv[1:]
ADD = ("add", {"a": 1, "b": 2}, lambda value: value == 3)
ROWS = ("rows", {"n": 1000}, lambda value: len(value) == 1000)
LOADS = {"one at a time": (*ADD, 1), "64 in flight": (*ADD, 64), "rows": (*ROWS, 1)}
WARM_UP_THEN_MEASURE = (0.3, 1)
report = {}


def blocking(client):
    for column, (tool, arguments, check, window) in LOADS.items():
        for seconds in WARM_UP_THEN_MEASURE:
            latencies, flying, start = [], deque(), clock()
            while (sent := clock()) - start < seconds or flying:
                if window == 1:
                    result = client.call_tool(tool, arguments)
                elif len(flying) < window and sent - start < seconds:
                    flying.append((sent, client.submit_tool(tool, arguments)))
                    continue
                else:
                    sent, future = flying.popleft()
                    result = future.result()
                assert check(result.structured_content)
                latencies.append(clock() - sent)
            report[column] = latencies, clock() - start


async def awaiting(client):
    async def keep_calling(tool, arguments, check, end, latencies):
        while (sent := clock()) < end:
            assert check((await client.call_tool(tool, arguments)).structured_content)
            latencies.append(clock() - sent)

    async with client:
        await client.list_tools()
        for column, (*load, window) in LOADS.items():
            for seconds in WARM_UP_THEN_MEASURE:
                latencies, start = [], clock()
                async with anyio.create_task_group() as group:
                    for _ in range(window):
                        group.start_soon(keep_calling, *load, start + seconds, latencies)
                report[column] = latencies, clock() - start


if name == "mcp":
    import mcp

    asyncio.run(awaiting(mcp.Client(mcp.StdioServerParameters(command=command[0], args=command[1:]))))
elif name == "fastmcp":
    import fastmcp
    from fastmcp.client.transports import StdioTransport

    asyncio.run(awaiting(fastmcp.Client(StdioTransport(command[0], command[1:], keep_alive=False))))
else:
    client = importlib.import_module(f"sansio_mcp_adapters.{name}").connect(command)
    if name in ("threads", "sockets"):
        with client:
            blocking(client)
    else:
        anyio.run(awaiting, client, backend="trio" if name == "trio" else "asyncio")
print(json.dumps(report))
