"""What a command, a session and an exec cost in a small workdir."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace

from harness.host import REPOSITORY
from harness.lab import COMMIT_ALL, Lab

from .table import Row, against_the_floor, charted, compared, duration, headline
from .timing import PAUSE, Command, cold, floored, interleave, native, warm
from .trees import make_tree

EXECS = "for _ in {1..1000}; do /bin/true || exit; done"


def bubblewrap(lab: Lab) -> Command:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    return Command(["bwrap", "--unshare-all", *mounts, "--bind", lab.work, lab.work, "bash", "-c", "true"])


def warm_command(lab: Lab) -> Iterator[Row]:
    ours, bare, wrapped = interleave(lab, warm(lab, lab.work), native("true"), bubblewrap(lab), rounds=100, runs=10)
    series = {"Palisade, warm": ours, "bash, no sandbox": bare, "bubblewrap, no policy": wrapped}
    yield headline(charted(compared("Warm `palisade run -c true`", ours, "bubblewrap", wrapped, 0.5), series))
    yield compared("Warm `palisade run -c true`", ours, "bash", bare)


def open_connection(lab: Lab) -> Iterator[Row]:
    source = (REPOSITORY / "tests/bench/probes/connection.py").read_text()
    ours, bare, floors = json.loads(lab.call("python3", "-c", source, lab.socket, lab.top / "floor", "3000"))
    row = compared("A command over an open connection", ours, "bash", bare, 1.3)
    yield headline(charted(row, {"Palisade, open connection": ours}))
    yield against_the_floor(ours, floors, None)


def audit_shares(lab: Lab, record: dict[str, float]) -> Iterator[Row]:
    """The log cannot be turned off, so its records are timed alone."""
    for name, script, records, runs, limit in [
        ("a command", "true", record["command"] + record["result"], 10, 0.05),
        ("1,000 execs", EXECS, 1000 * record["exec"], 1, 0.03),
    ]:
        ours, _ = interleave(lab, warm(lab, lab.work, script), native("true"), rounds=10, runs=runs)
        whole = statistics.median(ours)
        against, share = f"the whole: {duration(whole)}", records / whole
        target = f"under {limit}"
        yield Row(f"Audit records of {name}", duration(records), "", against, f"{share:.3f}", target, share < limit)


def new_session(lab: Lab) -> Iterator[Row]:
    project = make_tree(lab, 100, 0)
    lab.call("bash", "-c", COMMIT_ALL, cwd=project)
    # Bubblewrap gets the same pause, in which the kernel also finishes with its last namespaces.
    sides = cold(lab, project), replace(bubblewrap(lab), prepare=["sleep", PAUSE]), cold(lab, project, has_spare=False)
    ours, wrapped, first = interleave(lab, *sides, rounds=12, runs=4)
    row = compared("First command of a new session", ours, "bubblewrap", wrapped, 1.5)
    yield headline(charted(row, {"Palisade, new session": ours}))
    yield compared("The same with no spare supervisor", first, "bubblewrap", wrapped)


def execs(lab: Lab) -> Iterator[Row]:
    sides = warm(lab, lab.work, EXECS), native(EXECS), floored(lab, EXECS)
    ours, bare, floors = interleave(lab, *sides, rounds=30, runs=1)
    yield headline(compared("1,000 execs in a loop", ours, "native", bare, 1.2))
    yield against_the_floor(ours, floors, None)
