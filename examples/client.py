"""Runs one script through Palisade: client.py SOCKET WORKDIR SCRIPT."""

import json
import os
import socket
import sys
from typing import Any


def run(socket_path: str, workdir: str, script: str) -> dict[str, Any]:
    request = {
        "v": 1,
        "op": "run",
        "workdir": os.path.realpath(workdir),
        "script": script,
        "env": dict(os.environ),
    }
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(socket_path)
        daemon.sendall(json.dumps(request).encode() + b"\n")
        for line in daemon.makefile("rb"):
            answer: dict[str, Any] = json.loads(line)
            if answer["type"] == "result":
                return answer
            if answer["type"] == "error":
                raise RuntimeError(answer["message"])
    raise ConnectionError("the daemon closed the connection")


if __name__ == "__main__":
    result = run(*sys.argv[1:])
    print(result["stdout"], end="")
    print(result["stderr"], end="", file=sys.stderr)
    sys.exit(result["exit_code"])
