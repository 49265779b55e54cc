"""python -m tests.benchmarks [PART]... [--runtime R]"""

import click

from tests.benchmarks.memory import memory
from tests.benchmarks.patterns import attention, grids
from tests.benchmarks.scale import scale
from tests.benchmarks.speed import speed, variants
from tests.benchmarks.timing import RUNTIMES
from tests.benchmarks.whole import loading, models
from tests.benchmarks.workloads import OTHER_SIZES, WORKLOADS
from tests.conformance.runtimes import find_runtime

PARTS = (
    "models",
    "loading",
    "grids",
    "attention",
    "speed",
    "other-sizes",
    "variants",
    "memory",
    "scale",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runtime", type=click.Choice(RUNTIMES), default="onnxruntime", show_default=True)
@click.option("--target", help="The target to rewrite for.  [default: the runtime's own]")
def main(parts, runtime, target):
    """Print the tables of docs/performance.md: all of them, or the PARTS named."""
    target = target or find_runtime(runtime).target
    tables = {
        "models": lambda: models(runtime, target),
        "loading": lambda: loading(runtime, target),
        "grids": lambda: grids(runtime, target),
        "speed": lambda: speed(WORKLOADS, runtime, target),
        "other-sizes": lambda: speed(OTHER_SIZES, runtime, target),
        "variants": lambda: variants(WORKLOADS, runtime, target),
        "attention": lambda: attention(runtime, target),
        "memory": lambda: memory(runtime, target),
        "scale": lambda: print(scale()),
    }
    for part in parts or PARTS:
        print(f"## {part}: --target {target} on {runtime}\n", flush=True)
        tables[part]()


if __name__ == "__main__":
    main()
