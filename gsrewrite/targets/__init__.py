"""The runtimes that a model is rewritten for, and their verdicts on samplers."""

from gsrewrite.errors import InputError
from gsrewrite.targets.profiles import PROFILES
from gsrewrite.targets.record import Target as Target

TARGETS = {target.name: target for target in PROFILES}


def find_target(name: str) -> Target:
    if (target := TARGETS.get(str(name).lower())) is None:
        raise InputError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")
    return target
