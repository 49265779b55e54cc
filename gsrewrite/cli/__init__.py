"""The command line."""

from gsrewrite.cli.commands import main as main
