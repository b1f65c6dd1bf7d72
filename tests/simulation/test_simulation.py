import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.needs import ROOT
from tests.simulation.gateways import GatewayWorld
from tests.simulation.loop import Broken
from tests.simulation.plants import PLANTS
from tests.simulation.world import World


def counts_of(kind, seeds):
    """What happened in that many worlds, each of which must keep every invariant."""
    counts = Counter()
    for seed in range(seeds):
        world = kind(seed)
        try:
            counts += world.run().counts
        except Broken as broken:
            pytest.fail(world.report(broken, last=200))
    return counts


def test_every_invariant_holds_after_every_step():
    counts = counts_of(World, 30)
    # Runs in which nothing went wrong, or nothing went right, would prove little.
    faults = ["drops", "restarts", "rotations", "store failures", "rogue attempts", "cancelled", "approved actions"]
    assert all(counts[name] for name in faults), counts
    assert counts["answered"] > counts["conversations"] * 0.75, counts


def test_every_invariant_holds_through_gateways():
    counts = counts_of(GatewayWorld, 40)
    assert all(counts[name] for name in ["gateways 2 deep", "cancelled", "questions", "log lines", "notices"]), counts
    assert counts["answered"] > counts["conversations"] * 0.75, counts


@pytest.mark.parametrize("worlds", [[], ["--gateways"]])
def test_a_seed_decides_every_byte_in_any_process(worlds):
    def transcript(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seeds", "40:44", "--transcript", *worlds]
        env = {**os.environ, "PYTHONHASHSEED": hash_seed}
        output = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, check=True).stdout
        return output.splitlines()[:-1]  # the last line is the time taken

    first = transcript("1")
    assert len(first) > 2000
    assert first == transcript("2")


def test_a_run_leaves_nothing_behind_for_the_next():
    assert World(7).run().loop.transcript == World(7).run().loop.transcript != World(8).run().loop.transcript


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_bug_is_caught_by_its_invariant(name, monkeypatch):
    invariant, plant, kind = PLANTS[name]
    plant(monkeypatch)
    for seed in range(1000):
        world = kind(seed, calls=60)
        try:
            world.run()
        except Broken as broken:
            if broken.invariant == invariant:
                assert f"Seed {seed} breaks: {invariant}" in world.report(broken)
                return
    pytest.fail("It was not caught.")


def test_a_listen_that_the_gateway_has_ended_is_not_answered_again_by_its_middleware():
    assert GatewayWorld(562).run().counts["conversations"] == 40
