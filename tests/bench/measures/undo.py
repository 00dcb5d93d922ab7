"""What recording changes costs in a large workdir."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.host import Failure
from harness.lab import COMMIT_ALL, Argv, Lab

from .table import Row, compared, duration, megabytes
from .timing import Command, interleave, native, warm
from .trees import make_tree

EDIT = "echo $RANDOM$RANDOM > edited"
FIRST_OPENS = 15
MAKE_DEEP = "import os, sys\nfor _ in range(int(sys.argv[1])): os.mkdir('d'); os.chdir('d'); open('f', 'w').write('x')"
MAKE_WIDE = "import os, sys\nos.mkdir('d')\nfor n in range(int(sys.argv[1])): open(f'd/{n}', 'w').write(str(n))"


def measure(lab: Lab) -> Iterator[Row]:
    tree = make_tree(lab, 100_000, 0)
    yield from first_command(lab, tree, "without git")
    lab.call("sh", "-c", f"{COMMIT_ALL} && git gc -q && sync --file-system .", cwd=tree, timeout=1800)
    yield from first_command(lab, tree, "with git")
    yield from commands(lab, tree)


def first_command(lab: Lab, tree: Path, kind: str) -> Iterator[Row]:
    """Before each sample, all that Palisade has stored for the user is removed."""
    state = lab.top / "state/users"
    forget: Argv = ["bash", "-c", 'cd "$1"; "$0" sessions close; rm -rf "$2"', lab.palisade, tree, state]
    sides = Command(["find", tree]), replace(warm(lab, tree, EDIT), prepare=forget)
    find, ours = interleave(lab, *sides, rounds=FIRST_OPENS, runs=1)
    row = compared(f"The very first command in 100,000 files, {kind}", ours, "`find`", find, 2)
    yield replace(row, is_headline=kind == "with git")
    stored = int(lab.call("du", "-sB1", state).split()[0])
    yield Row(f"What it stores, {kind}", megabytes(stored), target="under 1 MB", is_met=stored < 1e6)


def commands(lab: Lab, tree: Path) -> Iterator[Row]:
    scripts = EDIT.replace("edited", "/dev/null"), EDIT
    sides = *(warm(lab, tree, script) for script in scripts), *map(native, scripts)
    idle, edit, bare_idle, bare_edit = interleave(lab, *sides, rounds=30, runs=10)
    if len(lab.call(lab.palisade, "changes", "--json", cwd=tree).splitlines()) < len(edit):
        raise Failure("the edits were not recorded")
    row = compared("A command that edits a file, 100,000 files", edit, "one that edits none", idle)
    extra = statistics.median(edit) - statistics.median(idle)
    yield replace(row, ratio=f"{duration(extra)} more", target="at most 1 ms more", is_met=extra <= 0.001)
    extra = statistics.median(bare_edit) - statistics.median(bare_idle)
    yield replace(compared("The same natively", bare_edit, "no edit", bare_idle), ratio=f"{duration(extra)} more")


def restoring(lab: Lab) -> Iterator[Row]:
    for shape, make, size in [("levels", MAKE_DEEP, 2_000), ("files in one directory", MAKE_WIDE, 20_000)]:
        remove = 'rm -rf d; python3 -c "$1" "$2"; "$0" run -c "rm -r d"'
        sides = (
            Command([lab.palisade, "undo"], ["bash", "-c", remove, lab.palisade, make, str(count)])
            for count in (size, size // 4)
        )
        large, small = interleave(lab, *sides, rounds=2, runs=1)
        yield compared(f"Undoing the removal of {size:,} {shape}", large, "a quarter as many", small, 8)
