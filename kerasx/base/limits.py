"""The largest sizes and numbers that are accepted. docs/stability.md lists them too."""

# float32 tells no further class ids apart.
CLASSES = 2**24
# Cells of a confusion matrix or a grid of spots, or bins of all histograms: 2 GB of state.
CELLS = 2**28
BINS = 2**22
# The table of buckets holds every offset up to this one.
DISTANCE = 2**22
TOKENS = 2**26
# Each cutoff needs a matching of its own, and each erosion keeps its maps for the gradient.
CUTOFFS = 10_000
EROSIONS = 1000
# Times the sum over a batch, a weight must stay within float32. So must the square of F-beta's.
FACTOR = 1e24
BETA = 1e12
# So must the square of a length, and a power of a distance.
LENGTH = 1e12
EXPONENT = 16
