import math

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.operators.rotate.description import Rotate
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, rotate: Rotate) -> Lowered:
    dtype = real_type(b, rotate.image)
    channels, height, width = (b.size((rotate.image, axis)) for axis in range(3))
    angle = b.coordinates(rotate.angle).cast(FLOAT32).reshape(1, 1, 1) * (-math.pi / 180)
    cos, sin = angle.apply("Cos").cast(dtype), angle.apply("Sin").cast(dtype)
    cx, cy = (b.coordinates(rotate.centre).cast(dtype) - 0.5).reshape(2, 1, 1).split(0, [1, 1])
    dx = b.arange(width, dtype).reshape(1, 1, width) - cx
    dy = b.arange(height, dtype).reshape(1, height, 1) - cy
    positions = b.concat([(dx * cos + cx) + dy * sin, (cy - dx * sin) + dy * cos], 0)

    image = label(b.pixels(rotate.image), c=channels, s=height * width)
    level, at = Level((Axis(width), Axis(height))), label(positions, r=2, p=height * width)
    samples = sample(Sampling(image, (level,), at, dtype, rotate.mode, columns=width))
    result = samples.result.arrange("c", "p").reshape(channels, height, width)
    return Lowered(result.cast(rotate.image.dtype), samples.method)
