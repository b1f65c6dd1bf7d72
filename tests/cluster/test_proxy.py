"""Three replicas behind nginx."""

import asyncio
import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from sansio_mcp import McpError
from sansio_mcp_adapters.threads import connect
from tests.cluster import official_client
from tests.cluster.fleet import Replica, journal, nginx
from tests.http.processes import until
from tests.needs import node_module, program
from tests.schemas import NEWEST
from tests.stores.valkey import Valkey

# For the full run: TASKS=1000 scripts/run pytest -s tests/cluster/test_proxy.py -k killed
TASKS = int(os.environ.get("TASKS", 100))
CAN = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        valkey = stack.enter_context(Valkey(tmp_path))
        replicas = [stack.enter_context(Replica(tmp_path, valkey.url)) for _ in range(3)]
        yield stack.enter_context(nginx(tmp_path, replicas)), replicas, valkey


def test_the_typescript_client_confirms_subscribes_and_runs_a_task(cluster, version, tmp_path):
    node_module("@modelcontextprotocol/client")
    command = [program("node"), Path(__file__).with_name("official_client.mjs"), version, cluster[0]]
    outcomes = json.loads(subprocess.check_output(command, timeout=60))
    assert outcomes == [version, "removed", "notes://a", None if version == NEWEST else "yes"]
    assert len(set((tmp_path / "access.log").read_text().split()) - {"-"}) == 3


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
def test_the_python_client_confirms_subscribes_and_runs_a_task(cluster, version):
    outcomes = asyncio.run(official_client.use(cluster[0], version))
    assert outcomes == [version, "removed", "notes://a", "yes" if version == NEWEST else None]


def test_every_acknowledged_task_ends_exactly_once_while_replicas_are_killed(cluster, tmp_path):
    url, replicas, valkey = cluster
    chance, acknowledged, endings = random.Random(6), {}, {}
    kills, done = 0, threading.Event()

    def havoc():
        nonlocal kills
        restarted = False
        while not done.wait(chance.uniform(0.1, 0.4)) or (not restarted and len(acknowledged) == TASKS):
            victim = chance.choice(replicas)
            victim.kill(), victim.start()
            kills += 1
            if not restarted and len(acknowledged) >= TASKS // 2:
                valkey.restart()
                restarted = True

    def ended(client, ids):
        for id in ids:
            try:
                task = client.request("tasks/get", {"taskId": id}, capabilities=CAN)
            except McpError as error:
                assert error.code != -32602, "an acknowledged task is gone"
                continue
            if task["status"] != "working":
                outcome = task["status"], task["lastUpdatedAt"], json.dumps(task.get("result"))
                assert endings.setdefault(id, outcome) == outcome
        return len(endings) == len(acknowledged)

    with connect(url) as client, ThreadPoolExecutor(1) as pool:
        client.list_tools()
        killing = pool.submit(havoc)
        try:
            for number in range(TASKS * 20):
                tool = ("once", "again")[number % 2]
                name = f"{tool}-{number}"
                try:
                    acknowledged[client.start_task(tool, {"name": name, "seconds": 0.3}).id] = name
                except McpError:
                    pass  # not acknowledged, so nothing is promised
                ended(client, list(acknowledged)[-60:-58])
                time.sleep(0.02)
                if len(acknowledged) == TASKS:
                    break
        finally:
            done.set()
        killing.result()
        until(lambda: ended(client, acknowledged.keys() - endings.keys()), 60)
        ended(client, acknowledged)

    runs, tally = Counter(journal(tmp_path)), Counter()
    assert len(acknowledged) == TASKS and kills
    for id, name in acknowledged.items():
        status, _, result = endings[id]
        tally[name.partition("-")[0], status, runs[name]] += 1
        if status == "completed":
            assert runs[name] and json.loads(result)["content"][0]["text"] == name
        assert status == "completed" if name.startswith("again") else runs[name] <= 1
    print(f"{kills} kills; (tool, ending, runs): {sorted(tally.items())}")
