from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.operators.resampler.description import Resampler


def draw(probe: Probe, sampler: Resampler) -> None:
    batch = size_or(2, (sampler.image, 0), (sampler.points, 0))
    image = shape_or(sampler.image, [batch, 5, 7, 3])
    points = shape_or(sampler.points, [batch, *[4] * (len(sampler.points.dims) - 2)])
    probe.values(sampler.image, image)
    probe.put(sampler.points, probe.points(image[1:3], points) * image[2:0:-1] - 0.5)
