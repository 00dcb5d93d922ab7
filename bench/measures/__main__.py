"""The command line of bench/run."""

import argparse
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

from compat.suite import host, runner
from compat.suite.cases import CASES
from compat.suite.isolation import isolate
from compat.suite.lab import Lab, scratch_lab

from . import builds, cargo, commands, race, trees
from .table import HEADER, Row

IN_A_LAB: dict[str, Callable[[Lab], Iterator[Row]]] = {
    "warm": commands.warm_command,
    "session": commands.new_session,
    "execs": commands.execs,
    "tree": trees.plain,
    "secrets": trees.with_secrets,
    "race": race.measure,
}
QUICK = ("check", "relay", "audit", *IN_A_LAB)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measure Palisade against its targets.")
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(QUICK)} (the default: all of these), or builds")
    add("--commands", action="append", default=[], type=Path, metavar="FILE", help="JSON lines for check; repeatable")
    add("--case", action="append", choices=builds.PROJECTS, help="a project for builds; repeatable (default: all)")
    add("--rounds", type=int, default=3, metavar="N", help="runs of each build on each side (default: 3)")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in (*QUICK, "builds")]:
        parser.error(f"no measure is called {unknown[0]}; there are {', '.join(QUICK)} and builds")
    if missing := [file for file in options.commands if not file.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def measure(options: argparse.Namespace) -> Iterator[Row]:
    names = options.names or QUICK
    if "check" in names:
        yield from cargo.check([file.resolve() for file in options.commands])
    if "relay" in names:
        yield from cargo.relay()
    if set(names) <= {"check", "relay"}:
        return

    records = cargo.audit() if "audit" in names else None
    host.install(["bubblewrap", "hyperfine", "python3"])
    binary = host.palisade()
    cases = [case for case in CASES if "builds" in names and case.name in (options.case or builds.PROJECTS)]
    layouts = runner.prepare(cases)
    user = isolate()
    measures = dict(IN_A_LAB)
    if records is not None:
        measures["audit"] = lambda lab: iter([commands.audit_share(lab, records)])
    for name in filter(names.__contains__, measures):
        host.say(f"measuring {name}")
        with scratch_lab(binary, user) as lab:
            lab.hand_over(lab.top)
            with lab.daemon():
                yield from measures[name](lab)
    for case in cases:
        host.say(f"measuring the build of {case.name}")
        yield from builds.measure(case, layouts[case.name], binary, user, options.rounds)


def main() -> int:
    options = parse()
    machine = f"Linux {platform.release()}, {platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    rows: list[Row] = []
    try:
        rows.extend(measure(options))
    finally:
        # What was measured before a failure is still of use.
        if rows:
            print(f"{machine}.\n", HEADER, *rows, sep="\n")
    return 1 if any(row.is_met is False for row in rows) else 0


if __name__ == "__main__":
    host.launch("bench/run", main)
