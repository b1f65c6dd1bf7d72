"""Races sansio-mcp against its peers and prints the tables. Run it on a quiet Linux machine that has wrk."""

import argparse
import compileall
import re
import sys

from tests.benchmarks import chart, clients_race, costs, features, report
from tests.benchmarks import servers_race as servers
from tests.needs import ROOT

PARTS = ("servers", "clients", "features", "costs")
parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append", help="run this part; by default all of them")
parser.add_argument("--runs", type=int, default=3, help="how many runs each figure is the median of")
parser.add_argument("--write", action="store_true", help="put the figures and the chart into docs/")
options = parser.parse_args()
parts = options.only or PARTS

# Installed packages are compiled, so a checkout should not pay for that at each start.
for folder in ("sansio_mcp", "adapters", "tests/benchmarks/servers"):
    compileall.compile_dir(ROOT / folder, quiet=1)

tables, goals = {}, []
if "servers" in parts:
    stdio = servers.race(servers.STDIO | servers.VARIANTS, servers.over_stdio, options.runs)
    http = servers.race(servers.HTTP, servers.over_http, options.runs)
    tables |= report.servers(stdio, http)
    goals += report.server_goals(stdio, http)
if "clients" in parts:
    clients = servers.race(clients_race.CLIENTS, clients_race.measure, options.runs)
    tables["clients"] = report.timings("client", clients)
    goals += report.client_goals(clients)
if "features" in parts:
    tables |= report.features(features.measure_all())
if "costs" in parts:
    print("  single figures", file=sys.stderr)
    tables["costs"], more = report.costs(costs)
    goals += more
if goals:
    tables["goals"] = report.goals(goals)
print("\n\n".join(tables.values()))

if options.write:
    page = ROOT / "docs" / "performance.md"
    text = page.read_text()
    for name, table in tables.items():
        if name != "goals" or not options.only:
            text = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, t=table: f"{m[1]}{t}\n{m[2]}", text)
    page.write_text(text)
    if "servers" in parts:
        (ROOT / "docs" / "speed.svg").write_text(chart.draw(stdio, http))
