"""A target, as the rest of the package sees it."""

from dataclasses import dataclass

from gsrewrite.emit.profile import Profile
from gsrewrite.targets import placement
from gsrewrite.targets.native import Product


@dataclass(frozen=True)
class Target:
    profile: Profile  # what the new nodes must keep to
    covers: str
    evidence: str  # how it is known
    products: tuple[Product, ...]  # a version selects the first; without one, all must run a node
    runtime: str | None = None  # the adapter that can try a model on it
    prefers_native: bool = False  # as if --keep-native were always given
    newest_opset: int | None = None  # a model above it is lowered to it
    version: str | None = None  # as the user wrote it
    placement_checks: tuple[placement.Check, ...] = ()

    @property
    def name(self) -> str:
        return self.profile.name

    def doubts(self, op_type: str, source: placement.Shape, result: placement.Shape) -> str:
        """What the compiler may do wrong with a node of these shapes, or "" if nothing is known."""
        risks = (placement.CHECKS[name](op_type, source, result) for name in self.placement_checks)
        return next(filter(None, risks), "")
