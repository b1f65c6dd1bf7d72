"""Races sansio-mcp against its peers and prints the tables. Run it on a quiet Linux machine."""

import argparse
import compileall
import re

from tests.benchmarks import chart, features, headline, report
from tests.benchmarks.goals import GOALS
from tests.benchmarks.race import race, race_in_pairs
from tests.needs import ROOT

PARTS = ("headline", "goals", "features")
parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append", help="make this table; by default all of them")
parser.add_argument("--goal", metavar="PATTERN", help="measure only the goals whose title matches")
parser.add_argument("--runs", type=int, default=5, help="how many runs each figure is the median of")
parser.add_argument("--write", action="store_true", help="put the tables and the chart into docs/")
options = parser.parse_args()
if options.goal and options.write:
    parser.error("--write needs every goal; leave out --goal")
parts = ["goals"] if options.goal else options.only or PARTS

# Installed packages are compiled, so a checkout should not pay for that at each start.
for folder in ("sansio_mcp", "adapters", "tests/benchmarks/servers"):
    compileall.compile_dir(ROOT / folder, quiet=1)

tables = {}
if "headline" in parts:
    values = race([figure for row in headline.TABLE.values() for cell in row.values() for figure in cell], options.runs)
    tables["headline"] = report.headline(headline.TABLE, values)
if "goals" in parts:
    goals = [goal for goal in GOALS if re.search(options.goal or "", goal.what)]
    tables["goals"] = report.goals(race_in_pairs(goals, options.runs))
if "features" in parts:
    tables["features"] = report.features(features.measure_all())
print("\n\n".join(tables.values()))

if options.write:
    page = ROOT / "docs" / "performance.md"
    text = page.read_text()
    for name, table in tables.items():
        text = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, t=table: f"{m[1]}{t}\n{m[2]}", text)
    page.write_text(text)
    if "headline" in parts:
        (ROOT / "docs" / "speed.svg").write_text(chart.draw(values))
