"""Bounds far above real use, so that a strange file is refused quickly and in little memory."""

OLDEST_OPSET = 11
SPATIAL_AXES = 6
KERNEL_TAPS = 4096  # of a deformable convolution
RADIUS = 1024  # of a correlation lookup
LEVELS = 32  # of deformable attention
NESTING = 64  # subgraphs and function calls inside one another
FOLDED_ENTRIES = 256  # in a tensor whose content is worked out ahead of time
REVISITS = 100_000  # nodes visited for loops and calls, beyond ten times the model's own
