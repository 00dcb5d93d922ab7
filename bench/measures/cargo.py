"""The benchmarks that the crates carry: the check, the audit log and the relay."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from compat.suite.host import REPOSITORY, Failure, say

from .table import Row, duration

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
TIME = r"([\d.]+(?:ns|µs|ms|s))"


class Report:
    """What `cargo bench` prints. Its status is no guide, as a missed target can fail it."""

    def __init__(self, package: str, *arguments: Path) -> None:
        say(f"cargo bench -p {package}")
        argv: list[str | Path] = ["cargo", "bench", "--locked", "--quiet", "-p", package, "--bench=*", "--", *arguments]
        done = subprocess.run(
            argv, cwd=REPOSITORY, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", check=False
        )
        self.package, self.text = package, done.stdout

    def lines(self, pattern: str) -> list[tuple[str, ...]]:
        if found := [match.groups() for match in re.finditer(pattern, self.text)]:
            return found
        raise Failure(f"cargo bench -p {self.package} printed nothing like {pattern!r}:\n{self.text}")


def seconds(text: str) -> float:
    unit = text.lstrip("0123456789.")
    return float(text.removesuffix(unit)) * UNITS[unit]


def check(files: Sequence[Path]) -> Iterator[Row]:
    report = Report("palisade-policy", *files)
    for policy, median, p99, count in report.lines(rf"check, (.+): median {TIME}, p99 {TIME} over (\d+) commands"):
        target, is_met = ("at most 20 µs", seconds(median) <= 20e-6) if policy == "defaults" else ("", None)
        name = f"Check, {policy}, {int(count):,} commands"
        yield Row(name, duration(seconds(median)), f"p99 {duration(seconds(p99))}", target=target, is_met=is_met)
    for (ratio,) in report.lines(r"1,000 more rules make the median check ([\d.]+) times"):
        yield Row("Check with 1,000 more rules", "", "", "the defaults", ratio, "at most 2", float(ratio) <= 2)


def audit() -> float:
    """The seconds that the two records of one command take."""
    return sum(
        seconds(median) for (median,) in Report("palisade-audit").lines(rf"a (?:command|result) +median +{TIME}")
    )


def relay() -> Iterator[Row]:
    report = Report("palisade-network")
    for kind, ours, bare in report.lines(r"download, (.+): ([\d.]+) GB/s, direct ([\d.]+) GB/s"):
        ratio = float(ours) / float(bare)
        name = f"Relay: download, {kind}"
        yield Row(name, f"{ours} GB/s", "", f"direct: {bare} GB/s", f"{ratio:.2f}", "at least 0.5", ratio >= 0.5)
    for bare, added in report.lines(rf"first answer: .*, direct {TIME}, added {TIME}"):
        against, is_met = f"direct: {duration(seconds(bare))}", seconds(added) <= 1e-3
        yield Row("Relay: added to a connection", duration(seconds(added)), "", against, "", "at most 1 ms", is_met)
    for count, took in report.lines(rf"(\d+) connections at once, all answered: {TIME}"):
        name = f"Relay: {count} connections at once"
        yield Row(name, duration(seconds(took)), target="500 answered", is_met=int(count) >= 500)
