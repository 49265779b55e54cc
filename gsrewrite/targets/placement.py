"""What an NPU's compiler may do with a node of these shapes. "" where no fault is known."""

import math

Shape = tuple[int, ...]
_LONGEST = 8192


def on_rknn(op_type: str, source: Shape, result: Shape) -> str:
    if op_type != "Reshape":
        return f"overflow a register for an axis over {_LONGEST}" * (
            max(result, default=0) > _LONGEST
        )
    if len(source) == len(result) == 4 and (
        source[3] == result[3] or (source[:2] == result[:2] and source[1] % 8 == 0)
    ):
        return ""
    odd = any(math.prod(shape[-2:]) % 8 for shape in (source, result))
    return "run a Reshape on the CPU or overflow a register, for a plane not divisible by 8" * odd


def on_qnn(op_type: str, source: Shape, result: Shape) -> str:
    return f"run a {op_type} of more than 5 axes on the CPU" * (max(len(source), len(result)) > 5)
