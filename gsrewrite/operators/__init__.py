"""The sampler operators. Each has its parsers, its description, its lowering and its reference."""

from gsrewrite.operators.registry import OPERATORS, find_parser, may_be_sampler, operator_of, read

__all__ = ["OPERATORS", "find_parser", "may_be_sampler", "operator_of", "read"]
