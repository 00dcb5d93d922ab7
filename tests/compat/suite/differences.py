"""Compares the two sides of a case, and checks the result against the known differences."""

import os
import tomllib
from dataclasses import dataclass

from harness.host import REPOSITORY, Failure

from .cases import Case
from .results import Outcome, Results

FILE = REPOSITORY / "tests/compat/differences.toml"


@dataclass
class Expected:
    """What the file says of one case."""

    # By test: the outcome in the jail of a test that passes outside.
    differences: dict[str, Outcome]
    races: list[str]
    # The tests under `needs_root`, unless root has started the suite.
    excluded: list[str]


@dataclass
class Comparison:
    known: list[str]
    problems: list[str]


def load(cases: tuple[Case, ...]) -> dict[str, Expected]:
    document = tomllib.loads(FILE.read_text())
    excluded = {} if os.geteuid() == 0 else document["needs_root"]
    known = {
        case.name: Expected({}, document["races"].get(case.name, []), excluded.get(case.name, [])) for case in cases
    }
    for number, entry in enumerate(document.get("differences", []), 1):
        if set(entry) != {"case", "tests", "inside", "cause", "promise"}:
            raise Failure(f"{FILE}: difference {number} needs exactly case, tests, inside, cause and promise")
        if entry["case"] not in known or entry["promise"] not in document["promises"]:
            raise Failure(f"{FILE}: difference {number} names a case or a promise that does not exist")
        known[entry["case"]].differences |= dict.fromkeys(entry["tests"], entry["inside"])
    return known


def compare(case: Case, outside: Results, inside: Results, expected: Expected) -> Comparison:
    known = expected.differences
    # A step must pass outside the jail, or equal results would prove nothing.
    broken = [step.name for step in case.steps if outside[step.name] != "pass"]
    comparison = Comparison([], [f"{name}: does not work outside the jail" for name in broken])
    # A step that ran no test in the jail is one problem, rather than one for each test.
    without_tests = tuple(
        f"{step.name}: " for step in case.steps if not any(t.startswith(f"{step.name}: ") for t in inside)
    )
    tests = {*outside, *inside, *known}.difference(expected.excluded)
    for test in sorted(test for test in tests if not test.startswith(without_tests)):
        out, within = outside.get(test, "absent"), inside.get(test, "absent")
        if out == within:
            # A test of something that this machine lacks has no difference to show.
            if test in known and out != "skip" and test not in expected.races:
                comparison.problems.append(f"{test}: listed as a difference, but is {out} on both sides")
        elif out == "pass" and known.get(test) == within:
            comparison.known.append(test)
        else:
            comparison.problems.append(f"{test}: {out} outside, {within} inside")
    return comparison
