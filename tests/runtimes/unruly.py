"""Adapters that misbehave as real runtimes do. A worker imports them."""

import os
import time
from pathlib import Path

from gsrewrite.runtimes.adapter import Session, require


def dies_loading(job):
    os.write(2, b"last words\n")
    os._exit(139)


def absent(job):
    require("no_such_runtime.api", "no-such-runtime")


def echo(job):
    """It prints and litters. It returns its inputs and its process, unless one of them says no."""
    print("chatter")
    os.write(1, b"more chatter\n")
    Path("litter").touch()

    def run(feeds):
        if "die" in feeds:
            os._exit(1)
        if "exit" in feeds:
            raise SystemExit("gave up")
        time.sleep(60 * ("hang" in feeds))
        return [*feeds.values(), os.getpid()]

    return Session(str(Path.cwd()), run, ("Floor",), "1.2", half=True)


def hangs_on_real_models(job):
    time.sleep(60 * (len(job.nodes) > 1))
    return Session("Slow", lambda feeds: [])
