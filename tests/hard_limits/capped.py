"""Run each case in a process of its own under caps on memory and CPU time, and print how each ended, as JSON.

The cases are named as arguments, or one on each line of the input.

The processes are forks of one open cloud, so a case costs no imports, and one that blows up takes no other with it.
"""

import json
import os
import resource
import sys
import traceback

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.hard_limits.cases import CASES

MEMORY = 1024**3
CPU_SECONDS = 60


def outcome_of(case, app, cloud):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(writer, sys.stderr.fileno())
            for limit, cap in (("AS", MEMORY), ("CPU", CPU_SECONDS), ("CORE", 0)):
                resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (cap, cap))
            case(app, cloud)
            os._exit(0)
        except BaseException:
            traceback.print_exc(limit=6)
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, errors="replace") as pipe:
        said = pipe.read()
    return {"exit": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "said": said[-3000:]}


def main(names):
    app = App("limits")
    with LocalCloud(app) as cloud:
        app.emit("warm", "x" * 100_000)
        cloud.http("POST", "/events/warm")
        cloud.drain()
        for name in names:
            print(json.dumps({"case": name, **outcome_of(CASES[name], app, cloud)}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or map(str.strip, sys.stdin))
