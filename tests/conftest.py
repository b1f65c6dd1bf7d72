import json

import pytest

from sansio_mcp.testing import Pair
from tests.needs import ROOT
from tests.schemas import NEWEST, Conversation


@pytest.fixture(autouse=True)
def every_pair_fits_the_schema(monkeypatch):
    """Whatever a test makes either side of a Pair send is validated when the test ends."""
    pairs = []
    create = Pair.__init__

    def record(pair, *args, **options):
        create(pair, *args, **options)
        pairs.append(pair)

    monkeypatch.setattr(Pair, "__init__", record)
    yield
    for pair in pairs if (ROOT.parent / "shared" / "spec").exists() else ():
        conversation = Conversation()
        for _, sender, line in pair.messages:
            conversation.saw(sender, json.loads(line), checked=sender not in getattr(pair, "misbehaving", ()))


@pytest.fixture(params=[NEWEST, "2025-11-25"])
def version(request):
    """One revision of each era."""
    return request.param
