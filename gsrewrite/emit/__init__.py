"""New nodes: the graph that a lowering builds, the rules that fit it to a target, its export."""
