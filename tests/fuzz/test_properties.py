"""The fuzzer's targets, on a fixed sample of inputs."""

import random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.fuzz import conversations, extensions, framing, oauth, texts, upgrades, web  # noqa: F401
from tests.fuzz.inputs import TARGETS, mutate


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_keeps_its_rules_on_any_input(name):
    function, seeds = TARGETS[name]

    def varied(data, changes):
        for change in changes:
            data = mutate(data, seeds, random.Random(change))
        return data

    @settings(
        max_examples=200,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.builds(varied, st.sampled_from(seeds), st.lists(st.integers(0, 2**32), min_size=1, max_size=3)))
    def check(data):
        function(data)

    for data in b"", *seeds:
        function(data)
    check()
