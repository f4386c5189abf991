"""AP by pycocotools, which is independent of the package's own scoring."""

import contextlib
import io

from pycocotools.cocoeval import COCOeval


def average_precision(truth, detections_by_image):
    """AP and AP50, from 0 to 1. The model's classes are the categories in the order of their ids."""
    categories = sorted(truth.getCatIds())
    results = [
        {"image_id": image, "category_id": categories[index], "score": score, "bbox": [x, y, r - x, b - y]}
        for image, found in detections_by_image.items()
        for (x, y, r, b), score, index in zip(
            found.xyxy.tolist(), found.scores.tolist(), found.class_indices, strict=True
        )
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[:2]
