"""How exactly real agents replay: each scenario is recorded once against a scripted model, and replayed.

    sandbox/lab python -m tests.bench.fidelity [--replays 10] [--runtime docker] [--only PATTERN]

Prints a Markdown table whose counts are sums over the replays. Exits 1 unless every replay was perfect.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.support import lab
from tests.support.scenarios import cases, record_case, replay_report

COLUMNS = (
    "Agent",
    "Scenario",
    "Perfect replays",
    "Exact",
    "Minor",
    "Major",
    "Unmatched",
    "Trees",
    "Unsettled",
)


def measure(user, name, scenario, replays):
    project, recorded, _, now = record_case(user, name, scenario)
    totals = Counter()
    for _ in range(replays):
        report, result = replay_report(user, project, *now, run=recorded.json["runId"])
        totals.update({key: value for key, value in report.items() if type(value) is int})
        totals["perfect"] += result.returncode == 0 and report["matchedExact"] == report["exchanges"]
        if result.returncode:
            said = (line for line in result.stderr.splitlines() if re.match(r"warn|error|  \w+.*:", line))
            print(f"{name}, {scenario}:", *said, sep="\n  ", file=sys.stderr)
    for log in project.glob(".orca/runs/*/events.jsonl"):
        for event in map(json.loads, log.read_text().splitlines()):
            if event["type"] == "divergence" and event["attrs"].get("rule") != "tree":
                totals[event["attrs"]["level"]] += 1
    return totals


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figures(totals, replays):
    return (
        f"{totals['perfect']}/{replays}",
        f"{totals['matchedExact']}/{totals['exchanges']}",
        *(totals[key] for key in ("minor", "major", "unmatched")),
        f"{totals['treesMatched']}/{totals['treesTotal']}",
        totals["treesUnsettled"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replays", type=int, default=10)
    parser.add_argument("--runtime", choices=("bubblewrap", "docker"), default="bubblewrap")
    parser.add_argument("--only", default="", help="a pattern for AGENT:SCENARIO")
    options = parser.parse_args()
    chosen = [case for case in cases() if re.search(options.only, ":".join(case))]
    if not lab.network_is_private() or not chosen or options.replays < 1:
        parser.error("run it with sandbox/lab, on at least one scenario and one replay")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    everything = Counter()
    for name, scenario in chosen:
        with (
            tempfile.TemporaryDirectory(prefix="orca-user-", dir="/var/tmp") as home,
            closing(lab.User(options.runtime, os.getuid(), Path(home))) as user,
        ):
            totals = measure(user, name, scenario, options.replays)
        print_row((name, scenario, *figures(totals, options.replays)))
        everything.update(totals)
    print_row(("all", "", *figures(everything, options.replays * len(chosen))))
    return int(everything["perfect"] != options.replays * len(chosen))


if __name__ == "__main__":
    sys.exit(main())
