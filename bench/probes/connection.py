"""`connection.py SOCKET COUNT` runs `true` over one connection and with a bare bash, in turns.

It prints a JSON list: the seconds of each run over the connection, and those of each bare one.
"""

import json
import os
import socket
import sys
import time
from collections.abc import Callable

TURN = 10


def turn(run: Callable[[], None]) -> list[float]:
    times = []
    for _ in range(1 + TURN):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return times[1:]


def compare(path: str, count: int) -> tuple[list[float], list[float]]:
    env = dict(os.environ)
    request = json.dumps({"v": 1, "op": "run", "workdir": os.getcwd(), "script": "true", "env": env}).encode() + b"\n"
    with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile("rb") as answers:
        daemon.connect(path)

        def jailed() -> None:
            daemon.sendall(request)
            while (answer := json.loads(answers.readline()))["type"] not in ("result", "error"):
                pass
            if answer.get("exit_code") != 0:
                sys.exit(f"the daemon answered {answer}")

        def bare() -> None:
            if os.waitpid(os.posix_spawn("/bin/bash", ["bash", "-c", "true"], env), 0)[1] != 0:
                sys.exit("bash failed")

        ours, theirs = [], []
        for _ in range(count // TURN):
            ours += turn(jailed)
            theirs += turn(bare)
    return ours, theirs


if __name__ == "__main__":
    print(json.dumps(compare(sys.argv[1], int(sys.argv[2]))))
