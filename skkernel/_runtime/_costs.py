"""What work costs, in multiply-adds of a dense float32 matrix product on one core.

Every choice between two methods compares costs in this unit. None reads a clock, so fits are
repeatable. The entries are ratios, which differ far less between processors than times do.
"""

DOUBLE = 2
"""The factor for float64, whose vectors hold half as many numbers."""
SPARSE = 3
"""One stored entry of a sparse row, against one other sample."""
ELEMENTARY_FUNCTION = 12
"""An exponential, a logarithm or the like. Other steps of an expression cost 1."""
MIRROR = 100
"""Copying one entry of a matrix across its diagonal."""
READ = 15
"""Reading one entry of a stored matrix."""
DEVICE = 200
"""How many times as fast as one core a GPU computes tiles."""
TRANSFER = 5
"""Copying one entry of a matrix from a GPU."""
PASS = 100
"""One element in one pass of a NumPy function or of a scalar loop."""
SMO_STEP = 33
"""One variable in one step of SMO in float32."""
CALL = 100_000
"""One call of a NumPy function from Python."""
HAND_OFF = 150 * CALL
"""The least work that pays for waking another thread."""
SHARE = 4 * CALL
"""The same for a thread that is awake, and waiting for work."""
UNINTERRUPTED = 50_000 * CALL
"""The most work between two chances for Ctrl-C."""
IN_CACHE = 2**18
"""The numbers in one piece of NumPy's work. More take fewer calls, but leave a core's cache."""
