"""RandomResizedCrop's draw, for the peers that have none of their own."""

import math
import random

from benchmarks.workloads import CROP_AREA, CROP_ASPECT

_LOG_ASPECT = (math.log(CROP_ASPECT[0]), math.log(CROP_ASPECT[1]))


def random_window(rows: int, columns: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom. The distribution is torchvision's, without its tensor for each number."""
    for _ in range(10):
        area, aspect = rows * columns * random.uniform(*CROP_AREA), math.exp(random.uniform(*_LOG_ASPECT))
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = random.randint(0, rows - height), random.randint(0, columns - width)
            break
    else:
        height, width = min(rows, round(columns / CROP_ASPECT[0])), min(columns, round(rows * CROP_ASPECT[1]))
        top, left = (rows - height) // 2, (columns - width) // 2
    return left, top, left + width, top + height
