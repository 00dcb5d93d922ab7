"""The compatibility suite's builds and test runs, timed on both sides of the jail."""

from collections.abc import Iterator
from pathlib import Path

from compat.suite import runner
from compat.suite.cases import Case
from compat.suite.host import Failure
from compat.suite.isolation import User
from compat.suite.projects import Layout

from .table import Row, compared

# The cases that build a project and run its tests. The others mostly sleep, or are over at once.
# Each has the runs that it gets on each side.
USUAL = {"c": 1, "rust": 2, "python": 3, "npm": 5, "java": 5}
# These take minutes a run, so only --case brings them in.
PROJECTS = USUAL | {"go": 1, "palisade": 1}


def measure(case: Case, layout: Layout, binary: Path, user: User, rounds: int | None) -> Iterator[Row]:
    times: dict[runner.Side, list[float]] = {"inside": [], "outside": []}
    order = list(times)
    for _ in range(rounds or PROJECTS[case.name]):
        for side in order:
            run = runner.run(case, layout, side, binary, user)
            if failed := [step.name for step in case.steps if run.results[step.name] != "pass"]:
                raise Failure(f"{case.name}: {failed[0]} fails {side} the jail; see {runner.log_directory(case)}")
            times[side].append(run.seconds)
        order.reverse()
    yield compared(f"Build and test: {case.name}", times["inside"], "native", times["outside"], 1.03)
