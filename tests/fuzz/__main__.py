"""Fuzz one target with coverage guidance: scripts/run python -m tests.fuzz TARGET [SECONDS | FILE]

Each distinct failure is printed once and its input is kept; give that file to see it again. The corpus and atheris,
which is installed on first use, stay in .tools/fuzz.
"""

import importlib
import random
import subprocess
import sys
import traceback
from pathlib import Path

from tests.fuzz.inputs import TARGETS, mutate

HOME = Path(__file__).parents[2] / ".tools" / "fuzz"
MODULES = ["framing", "texts", "conversations", "web", "upgrades", "extensions", "oauth"]


def load():
    for module in MODULES:
        importlib.import_module(f"tests.fuzz.{module}")


def fuzz(name, seconds):
    packages = HOME / sys.implementation.cache_tag
    if not (packages / "atheris").exists():
        subprocess.run(
            ["uv", "pip", "install", "--python", sys.executable, "--target", packages, "atheris"], check=True
        )
    sys.path.append(str(packages))
    import atheris

    with atheris.instrument_imports(include=["sansio_mcp"]):
        load()
    (function, seeds), seen = TARGETS[name], set()
    (corpus := HOME / name).mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        try:
            function(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in seen:
                seen.add(place)
                (path := HOME / f"{name}-{place}").write_bytes(data)
                print(f"FAILED {path}: {error!r:.300}", flush=True)

    def vary(data, size, seed):
        rng = random.Random(seed)
        return atheris.Mutate(data, size) if rng.random() < 0.3 else mutate(data, seeds, rng)[:size]

    options = [f"-max_total_time={seconds}", "-max_len=16384", "-timeout=20", f"-artifact_prefix={HOME}/{name}-"]
    atheris.Setup([sys.argv[0], str(corpus), "-len_control=0", *options], run, custom_mutator=vary)
    atheris.Fuzz()


if len(sys.argv) == 1:
    load()
    sys.exit(f"{__doc__}\nTargets: {' '.join(TARGETS)}")
name, extent = [*sys.argv[1:], "120"][:2]
if extent.isdigit():
    fuzz(name, extent)
else:
    load()
    TARGETS[name][0](Path(extent).read_bytes())
