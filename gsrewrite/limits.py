"""Bounds far above real use, so that a strange file is refused quickly and in little memory."""

OLDEST_OPSET = 9  # with static shapes; dynamic ones need 11
SPATIAL_AXES = 6
KERNEL_TAPS = 4096  # of a deformable convolution
RADIUS = 1024  # of a correlation lookup
LEVELS = 64  # of deformable attention, or of a feature pyramid
BIN_SAMPLES = 64  # along one side of a RoiAlign bin, where that is fixed
BINS = 1024  # along one side of a box
NESTING = 64  # subgraphs and function calls inside one another
INLINED_NODES = 1_000_000  # that function calls add, counted as if each were inlined
VISITS = 16  # of the average node, while the shapes in loops settle
RUNTIME_SECONDS = 300  # for a converter or a simulator to load a model, or to run it once

# Past these nothing is refused: the fact is left for the runtime to work out.
FOLDED_ENTRIES = 256  # in a tensor whose content is worked out ahead of time
RANK = 64  # of any tensor
FACTORS = 16  # in a size that is a product of dynamic ones
REFLECTION_REACH = 6140  # of a grid that is reflected by Clip alone; float16 holds it exactly
