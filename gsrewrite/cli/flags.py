"""The flags that several commands share."""

import re
from collections.abc import Sequence

import click

from gsrewrite.targets import TARGETS

# A name may hold colons, as "input:0" does, and trtexec then wants it in quotes.
_SHAPE = re.compile(r"(?:'(.+?)'|(.+?))[=:](\d+(?:[x,]\d+)*|scalar|)(?:,|$)")


def _parse_shapes(_context: object, _option: object, texts: Sequence[str]) -> dict[str, list[int]]:
    if any(not each or _SHAPE.sub("", each) for each in texts):
        raise click.BadParameter("write it as NAME=1x3x64x64, or as a:1x3x8x8,b:1x4")
    return {
        quoted or name: [int(size) for size in re.findall(r"\d+", sizes)]
        for each in texts
        for quoted, name, sizes in _SHAPE.findall(each)
    }


target = click.option(
    "--target",
    default="generic",
    metavar="T[@VERSION]",
    help=f"One of {', '.join(TARGETS)}, or a FILE.toml of your own. Default: generic.",
)
without = click.option(
    "--without",
    multiple=True,
    metavar="OP[:TYPE],...",
    help="Operators that your toolchain lacks, as in Floor,Split:int32. Repeatable.",
)
keep = click.option(
    "--keep",
    multiple=True,
    metavar="PATTERN",
    help="Leave and accept the nodes whose names match this glob. Repeatable.",
)
assume_rank = click.option(
    "--assume-rank",
    type=int,
    metavar="R",
    help="The rank of a sampled tensor, where it is unknown.",
)
inputs = click.option(
    "--inputs",
    multiple=True,
    metavar="PATH",
    help="Use this .npz, .npy or test_data_set folder, not random inputs.",
)
shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1x3x64x64",
    callback=_parse_shapes,
    help="The shape of a dynamic input, for random inputs. Also as a:1x3x8x8,b:1x4.",
)
atol = click.option("--atol", type=float, metavar="A", help="Absolute tolerance for the outputs.")
rtol = click.option("--rtol", type=float, metavar="R", help="Relative tolerance for the outputs.")
require_runtime = click.option(
    "--require-runtime",
    is_flag=True,
    help="Fail unless the target's own runtime and device ran the model.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
