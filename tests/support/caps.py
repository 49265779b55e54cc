"""Caps on time and memory, for the process behind the `capped` fixture."""

import time
from pathlib import Path

SECONDS, MEMORY = 30, 2**29  # of the processor, and beyond what the imports take


def under_caps(work, *args):
    import resource

    caps = {resource.RLIMIT_CPU: int(time.process_time()) + SECONDS, resource.RLIMIT_CORE: 0}
    if (usage := Path("/proc/self/statm")).exists():
        caps[resource.RLIMIT_AS] = (
            int(usage.read_text().split()[0]) * resource.getpagesize() + MEMORY
        )
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
    return work(*args)
