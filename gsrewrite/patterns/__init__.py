"""Samplers that are lowered together with the nodes around them."""

from gsrewrite.patterns.search import LOWERINGS, dead_nodes, find_matches, in_attention

__all__ = ["LOWERINGS", "dead_nodes", "find_matches", "in_attention"]
