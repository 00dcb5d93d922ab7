"""What a command, a session and an exec cost in an empty workdir."""

import statistics
from collections.abc import Iterator

from compat.suite.lab import Lab

from .table import Row, compared, duration
from .timing import Command, cold, interleave, native, warm


def bubblewrap(lab: Lab) -> Command:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    return Command(["bwrap", "--unshare-all", *mounts, "--bind", lab.work, lab.work, "bash", "-c", "true"])


def warm_command(lab: Lab) -> Iterator[Row]:
    ours, bare, wrapped = interleave(lab, warm(lab, lab.work), native("true"), bubblewrap(lab), rounds=30, runs=10)
    yield compared("Warm `palisade run -c true`", ours, "bash", bare)
    yield compared("Warm `palisade run -c true`", ours, "bubblewrap", wrapped, 1)


def audit_share(lab: Lab, records: float) -> Row:
    """The log cannot be turned off, so its records are timed alone."""
    ours, _ = interleave(lab, warm(lab, lab.work), native("true"), rounds=10, runs=10)
    whole = statistics.median(ours)
    against, share = f"a warm command: {duration(whole)}", records / whole
    return Row("Audit records of a command", duration(records), "", against, f"{share:.3f}", "under 0.05", share < 0.05)


def new_session(lab: Lab) -> Iterator[Row]:
    ours, wrapped = interleave(lab, cold(lab, lab.work), bubblewrap(lab), rounds=10, runs=4)
    yield compared("First command of a new session", ours, "bubblewrap", wrapped)


def execs(lab: Lab) -> Iterator[Row]:
    loop = "for _ in {1..1000}; do /bin/true || exit; done"
    ours, bare = interleave(lab, warm(lab, lab.work, loop), native(loop), rounds=6, runs=2)
    yield compared("1,000 execs in a loop", ours, "native", bare, 1.3)
