"""Small data sets to draw, and a way to read a figure."""

import io

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_moons

XOR = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.array([-1, 1, 1, -1])
MOONS = make_moons(60, noise=0.3, random_state=0)
BLOBS = make_blobs(80, centers=4, cluster_std=2, random_state=0)
# Mathtext cannot parse the first, would set the second in italics, and legends drop the third.
AWKWARD = np.array(["$x^$", "$5 to $10", "_x"])


def drawn_text(display):
    """The SVG of a figure, in which text that was not parsed as mathematics appears whole."""
    with plt.rc_context({"svg.fonttype": "none"}), io.StringIO() as file:
        display.figure_.savefig(file, format="svg")
        return file.getvalue()
