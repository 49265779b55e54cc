"""Edits that make a case break its node's contract."""

import numpy as np


def without(name):
    def edit(case):
        del case.inputs[name]
        case.constants = [other for other in case.constants if other != name]

    return edit


def shaped(**shapes):
    """Replace or add inputs, with zeros of these shapes."""

    def edit(case):
        for name, shape in shapes.items():
            case.inputs[name] = np.zeros(shape, case.inputs.get(name, np.float32(0)).dtype)

    return edit


def attributes(**values):
    """Set attributes; None removes one."""

    def edit(case):
        case.attributes = {k: v for k, v in (case.attributes | values).items() if v is not None}

    return edit


def fed(name):
    return lambda case: case.constants.remove(name)


def renamed(op):
    return lambda case: setattr(case, "op", op)
