"""python -m tests.benchmarks [PART]... [--runtime R]"""

import click

from tests.benchmarks.attention import attention
from tests.benchmarks.memory import memory
from tests.benchmarks.scale import scale
from tests.benchmarks.speed import speed, variants
from tests.benchmarks.timing import RUNTIMES
from tests.benchmarks.workloads import OTHER_SIZES, WORKLOADS

PARTS = ("speed", "other-sizes", "variants", "attention", "memory", "scale")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runtime", type=click.Choice(RUNTIMES), default="onnxruntime", show_default=True)
@click.option("--target", help="The target to rewrite for.  [default: the runtime's own]")
@click.option("--chart", type=click.Path(dir_okay=False), help="Draw the speed table here.")
def main(parts, runtime, target, chart):
    """Print the tables of docs/performance.md: all of them, or the PARTS named."""
    target = target or runtime
    tables = {
        "speed": lambda: speed(WORKLOADS, runtime, target, chart),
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
