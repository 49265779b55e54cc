from gsrewrite.model.nodes import Node
from gsrewrite.operators.contract import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.record import Dialect, Reading
from gsrewrite.operators.rotate.description import Rotate


def rotate(node: Node) -> Reading:
    only_attributes(node, "interpolation")
    image, angle, centre = inputs(node, "image angle center")
    image = not_empty("image", shaped("image", floating("image", image), *[None] * 3), slice(1, 3))
    angle, centre = shaped("angle", angle, *[1] * (angle.rank or 0)), shaped("center", centre, 2)
    if not whole("interpolation", node.attribute("interpolation"), 0, 1):
        return Reading(Rotate(image, angle, centre, "linear"))
    note = "ties round to even, as in PyTorch; what the plugin does with them is not known"
    return Reading(Rotate(image, angle, centre, "nearest"), (note,))


NAMES: dict[str, Dialect] = dict.fromkeys(["RotateTRT", "RotateTRT2", "RotatePlugin"], rotate)
