"""The table of autograd Functions that are written as a node, and which of them to trust."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from gsrewrite.errors import Refusal
from gsrewrite.pytorch.functions import Application
from gsrewrite.pytorch.kernels import attention, correlation, dcnv3, deform_conv
from gsrewrite.pytorch.kernels.call import Call, Reader

# By the name of the class. Forks differ, so a name may have several signatures.
KERNELS: dict[str, tuple[Reader, ...]] = {
    "CorrSampler": (correlation.read,),
    "MSDeformAttnFunction": (attention.read,),
    "MultiScaleDeformableAttnFunction": (attention.read,),
    "MultiScaleDeformableAttnFunction_fp16": (attention.read,),
    "MultiScaleDeformableAttnFunction_fp32": (attention.read,),
    "MultiScaleDeformableAttentionFunction": (attention.read,),
    "_DCNv2": (deform_conv.dcnv2, deform_conv.dcnv2_joint),
    "DCNv2Function": (deform_conv.dcnv2,),
    "DeformConv2dFunction": (deform_conv.mmcv,),
    "DeformConvFunction": (deform_conv.plain,),
    "ModulatedDeformConv2dFunction": (deform_conv.modulated,),
    "ModulatedDeformConvFunction": (deform_conv.modulated,),
    "DCNv3Function": (dcnv3.read,),
}


@dataclass
class Hooks:
    """What one export has learnt about the Functions that it met.

    A Function that only shares a kernel's name is left to PyTorch, like any other.
    """

    strangers: dict[str, str] = field(default_factory=dict)  # why each is not what it is called
    written: set[str] = field(default_factory=set)  # those that the latest attempt has hooked
    failed: str = ""  # the name of the one that the dynamo exporter could not trace

    def trusts(self, function: Any) -> bool:
        return bool(_readers(function)) and identity(function) not in self.strangers

    def distrust(self, function: Any, reason: str) -> None:
        self.strangers[identity(function)] = reason

    def objection(self, name: str) -> str:
        found = (why for each, why in self.strangers.items() if each.endswith(f" {name}"))
        return next(found, "")

    def read(self, application: Application) -> Call | None:
        if not self.trusts(application.function):
            return None
        readers = _readers(application.function)
        try:
            return _read(readers, application.arguments())
        except Refusal as refusal:
            usage = " or ".join(map(_usage, readers))
            self.distrust(application.function, f"it must be called as {usage}, but {refusal}")
            return None


def identity(function: Any) -> str:
    """The same for a class that is defined anew in every run of the module."""
    return f"{function.__module__}.{function.__qualname__} {function.__name__}"


def _readers(function: Any) -> tuple[Reader, ...]:
    return next(
        (KERNELS[base.__name__] for base in function.__mro__ if base.__name__ in KERNELS), ()
    )


def _read(readers: tuple[Reader, ...], arguments: tuple[Any, ...]) -> Call:
    for reader in readers:
        parameters = inspect.signature(reader).parameters.values()
        needed = sum(each.default is each.empty for each in parameters)
        if needed <= len(arguments) <= len(parameters):
            return reader(*arguments)
    raise Refusal(f"it has {len(arguments)} arguments")


def _usage(reader: Reader) -> str:
    return f"apply({', '.join(inspect.signature(reader).parameters)})"
