from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import multiply
from gsrewrite.operators.resampler.description import Resampler
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, sampler: Resampler) -> Lowered:
    x, dtype = sampler.image, real_type(b, sampler.image, sampler.points)
    batch, height, width, channels = (
        b.size((x, 0), (sampler.points, 0)),
        *(b.size((x, a)) for a in (1, 2, 3)),
    )
    shape = [b.size((sampler.points, axis)) for axis in range(1, len(sampler.points.dims) - 1)]
    image = label(b.pixels(x), n=batch, s=height * width, c=channels)
    at = label(b.coordinates(sampler.points).cast(dtype), n=batch, p=multiply(shape), r=2)
    samples = sample(Sampling(image, (Level((Axis(width), Axis(height))),), at, dtype))
    result = samples.result.arrange("n", "p", "c").reshape(batch, *shape, channels)
    return Lowered(result.cast(x.dtype), samples.method)
