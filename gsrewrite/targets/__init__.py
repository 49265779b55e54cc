"""The runtimes that a model is rewritten for. Each built-in one is a file in `builtin/`."""

from gsrewrite.targets.load import TARGETS as TARGETS
from gsrewrite.targets.load import file_text as file_text
from gsrewrite.targets.load import find_target as find_target
from gsrewrite.targets.target import Target as Target
from gsrewrite.targets.verdicts import version_notes as version_notes
