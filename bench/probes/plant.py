"""`plant.py TOP FILES SECRETS` makes a source tree with a hundred files in each leaf directory."""

import sys
from pathlib import Path

TEXT = b"def area(width, height):\n    return width * height\n" * 20
SUFFIXES = ("py", "rs", "ts", "json", "md")


def plant(top: Path, files: int, secrets: int) -> None:
    for leaf in range(files // 100):
        directory = top / f"package{leaf // 30}" / f"module{leaf}"
        directory.mkdir(parents=True)
        contents = {f"file{number}.{SUFFIXES[number % len(SUFFIXES)]}": TEXT for number in range(99)}
        contents |= {".env": b"TOKEN=CANARY\n"} if leaf < secrets else {"README": TEXT if leaf else b"NEEDLE\n"}
        for name, text in contents.items():
            (directory / name).write_bytes(text)


if __name__ == "__main__":
    plant(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
