"""The compatibility suite's builds and test runs, timed on both sides of the jail."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compat.suite import runner
from compat.suite.cases import Case
from harness.host import Failure
from harness.isolation import User
from harness.layout import Layout

from .table import Row, against_the_floor, compared

# The cases that build a project and run its tests. The others mostly sleep, or are over at once.
# Each has the runs that it gets on each side.
USUAL = {"c": 6, "rust": 16, "python": 16, "npm": 20, "java": 24}
# These take minutes a run, so only --case brings them in.
PROJECTS = USUAL | {"go": 1, "palisade": 1}


def measure(case: Case, layout: Layout, binary: Path, floor: Path, user: User, rounds: int | None) -> Iterator[Row]:
    ours: list[float] = []
    bare: list[float] = []
    floors: list[float] = []
    turns: list[tuple[runner.Side, Path | None, list[float]]]
    turns = [("inside", None, ours), ("outside", None, bare), ("outside", floor, floors)]
    for _ in range(rounds or PROJECTS[case.name]):
        for side, wrapper, times in turns:
            run = runner.run(case, layout, side, binary, user, wrapper)
            if failed := [step.name for step in case.steps if run.results[step.name] != "pass"]:
                raise Failure(f"{case.name}: {failed[0]} fails {side} the jail; see {runner.log_directory(case)}")
            times.append(run.seconds)
        turns.reverse()
    row = compared(f"Build and test: {case.name}", ours, "native", bare, 1.05)
    yield replace(row, is_headline=case.name == "c")
    yield against_the_floor(ours, floors, 1.02)
