"""The runtimes that a model is rewritten for, and their verdicts on samplers."""

import re
from dataclasses import replace

from gsrewrite.errors import InputError
from gsrewrite.targets.profiles import PROFILES
from gsrewrite.targets.record import Target as Target
from gsrewrite.targets.versions import Span, parse

TARGETS = {target.name: target for target in PROFILES}


def find_target(text: str) -> Target:
    """Read NAME or NAME@VERSION."""
    name, at, version = str(text).lower().partition("@")
    if (target := TARGETS.get(name)) is None:
        raise InputError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")
    if not at:
        return target
    if not target.products:
        raise InputError(f"target {name} stands for many runtimes, so it takes no version")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}", version):
        raise InputError(f"{text!r} has no version: write it as {name}@{target.products[0].newest}")
    profile = replace(target.profile, name=f"{name}@{version}")
    return replace(target, profile=profile, products=target.products[:1], version=version)


def version_notes(target: Target) -> list[str]:
    """What to say of a version that lies outside those that are known."""
    if target.version is None:
        return []
    product, asked = target.products[0], Span.of(target.version)
    if Span(before=Span.of(product.newest).before).overlaps(asked):
        old = f"is older than {product.oldest}, so no sampler is known to run on it as it is"
        return [f"{product.title} {target.version} {old}"] * (
            parse(target.version) < parse(product.oldest)
        )
    return [
        f"{product.title} {target.version} is newer than any known, and taken as {product.newest}"
    ]
