from gsrewrite.model.tensors import INT64
from gsrewrite.operators.bev_attention.description import BevAttention
from gsrewrite.operators.probing import Probe, levels_or, shape_or, size_or


def draw(probe: Probe, attention: BevAttention) -> None:
    per_query = attention.anchors, attention.offsets, attention.logits
    shapes = levels_or(attention.shapes, attention.levels, attention.value.static(1))
    batch = size_or(2, (attention.value, 0), *((tensor, 0) for tensor in per_query))
    queries = size_or(5, *((tensor, 1) for tensor in per_query))
    anchors, offsets, logits = (
        shape_or(t, [batch, queries, *[1] * (len(t.dims) - 2)]) for t in per_query
    )
    probe.values(
        attention.value, shape_or(attention.value, [batch, int(shapes.prod(1).sum()), 2, 4])
    )
    probe.put(attention.shapes, shapes, INT64)
    probe.put(attention.anchors, probe.fractions(int(shapes.max()), anchors))
    probe.put(attention.offsets, probe.rng.uniform(-2, 2, offsets))
    probe.put(attention.logits, probe.rng.uniform(-2, 2, logits))
