"""2D detections and a depth image become 3D boxes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.detections import Detections


@dataclass(eq=False, slots=True)
class Detections3D:
    """Boxes in metres along the optical frame's axes (x right, y down, z ahead), one for each of `source`."""

    source: Detections
    centers: NDArray[np.float64]
    sizes: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.source)
