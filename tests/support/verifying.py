"""Models to verify, and a reading of the result."""

from functools import partial

from tests.support.models import model_of, sampler

named_sampler = partial(sampler, name="sampler")  # a diagnosis quotes the name
model_at_20 = partial(model_of, opset=20)


def passed(result, kind):
    return [each.passed for each in result.comparisons if each.kind == kind]


def rejecting(*op_types):
    """An edit for the fixture `fake_runtime`."""

    def edit(node):
        if node.op_type in op_types:
            raise RuntimeError(f"no kernel for {node.op_type}")

    return edit
