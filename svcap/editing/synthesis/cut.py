"""The graph cut that finds the least visible seam between a patch and the image under it."""

import cv2
import numpy as np

# OpenCV's seam finder adds 1 to each edge's cost and gives terminal edges 10,000, so our costs are scaled in between.
MEAN_COST, MAX_COST = 100, 1500


def _edge_strength(image: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.atleast_3d(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3)))), axis=2)


def minimum_cut(old: np.ndarray, new: np.ndarray, keep: np.ndarray, take: np.ndarray) -> np.ndarray:
    """Returns the bool mask, (h, w), of the pixels to copy from `new` so that the seam with `old` shows least.

    The mask includes all of `take` and none of `keep`. The images are guides, (h, w, C). A difference costs less where
    both images have an edge, so that seams follow joints.
    """
    if not (free := ~(keep | take)).any() or not keep.any():
        return ~keep
    edges = np.minimum(_edge_strength(old), _edge_strength(new))
    cost = np.linalg.norm(old - new, axis=2) / (edges + edges.mean() + 1e-3)
    # The finder's cost is the squared difference of two images, so pass it the square root of our cost, and zeros.
    first = np.zeros((*cost.shape, 3), np.float32)
    first[..., 0] = np.sqrt((cost * MEAN_COST / (cost[free].mean() + 1e-6)).clip(max=MAX_COST))
    masks = [cv2.UMat(np.uint8(255) * ~each) for each in (take, keep)]
    finder = cv2.detail.GraphCutSeamFinder("COST_COLOR")
    _, taken = finder.find([cv2.UMat(first), cv2.UMat(0 * first)], [(0, 0), (0, 0)], masks)
    return ((taken.get() > 0) | take) & ~keep
