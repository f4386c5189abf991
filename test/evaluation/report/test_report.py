"""What the report says and draws."""

import base64
import html
import io
import re
from itertools import combinations

import numpy as np
import pytest
import shapely
import yaml
from PIL import Image
from support.evaluation import (
    CAMERA,
    coco_document,
    image_bytes,
    make_scenes,
    picture,
    png,
    stamp,
    true_boxes,
    write_folder,
    write_json,
)
from support.task_models import keypoints_of, write_task_model

from yolo_trt_ros.detector import Detector
from yolo_trt_ros.evaluation.exports.bag import bag_writer
from yolo_trt_ros.evaluation.report.captions import place_captions
from yolo_trt_ros.evaluation.report.gallery import COLOURS

SCENES = make_scenes(30)


@pytest.mark.parametrize("seed", range(5))
def test_captions_in_a_crowd_cover_no_other_and_stay_in_the_frame(seed):
    random = np.random.default_rng(seed)
    starts = random.uniform(0, (600, 400), (120, 2))
    boxes = np.hstack([starts, starts + random.uniform(5, 80, (120, 2))]).tolist()
    placed = place_captions(["x" * length for length in random.integers(3, 20, 120)], boxes, (640, 480), 20)
    rooms = [shapely.box(one.left, one.top, one.left + one.width, one.top + one.height) for one in placed]
    assert placed[0].box == 0
    assert 20 < len(placed) < 120
    assert max(one.intersection(other).area for one, other in combinations(rooms, 2)) < 1e-6
    assert shapely.box(0, 0, 640, 480).buffer(1e-6).contains(shapely.union_all(rooms))


def test_the_line_of_class_thresholds_gives_each_class_its_best_f1(tmp_path, run):
    names = ["it's: red", "Green", "green", "white"]
    (tmp_path / "names.yaml").write_text(yaml.safe_dump({"names": names}))
    # Dim objects are not labelled, from another brightness for each class.
    least = {"red": 0.7, "green": 0.5, "blue": 0.35}
    labelled = [{cell: one for cell, one in scene.items() if one[1] > least[one[0]]} for scene in SCENES * 2]
    labels = write_json(tmp_path / "labels.json", coco_document(true_boxes(labelled), categories=names))
    images, settings = write_folder(tmp_path / "images", SCENES * 2), {"labels": tmp_path / "names.yaml"}
    before = run(images, ground_truth=labels, output=tmp_path / "out", settings=settings)
    page = (tmp_path / "out/report.html").read_text()
    pasted = yaml.safe_load(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert [entry.rpartition(":")[0] for entry in pasted["class_thresholds"]] == ["it's: red", "1", "2"]
    after = run(images, ground_truth=labels, settings=settings | pasted)
    assert before["f1"] < 0.9
    assert [row["f1"] for row in after["classes"]] == [1, 1, 1]


def test_each_frame_can_be_enlarged_and_the_headline_has_no_wait_in_it(tmp_path, run):
    metrics = run(write_folder(tmp_path / "images", SCENES), output=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert re.findall('class="enlarge" href="#(.*?)"', page) == re.findall('<figure id="(.*?)"', page) != []
    assert f"<b>{1000 / metrics['speed']['frames_per_second']:,.1f}</b>ms a frame" in page
    assert "ms latency" not in page


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_masks_skeletons_and_turned_boxes_are_drawn(tmp_path, run, task, labelled):
    model, cell = str(write_task_model(tmp_path / "task.onnx", task)), (1, 2)
    # The labels lack the class of the best box, so that the others' places change.
    scene = {cell: ("red", 0.9), (3, 0): ("white", 1)}
    document = coco_document(true_boxes([{(3, 3): ("red", 1)}]), categories=["red", "a", "b", "c"])
    truth = write_json(tmp_path / "labels.json", document) if labelled else None
    run(
        write_folder(tmp_path / "images", [scene]),
        ground_truth=truth,
        output=tmp_path / "out",
        settings={"model": model},
    )
    page = (tmp_path / "out/report.html").read_text()
    image = Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', page)[1])))
    kind = "false" if labelled else "hit"
    if task == "obb":
        with Detector(model=model, backend="cpu", classes="red") as detector:
            (corners,) = detector.detect(picture(scene)).corners
        drawn = re.search(f'class="{kind}" points="(.*?)"><title>red', page)[1]
        assert np.array(re.split("[ ,]", drawn), float) == pytest.approx(corners.ravel(), abs=0.06)
    elif task == "pose":
        assert min(image.getpixel(tuple(keypoints_of(cell)[0, :2].astype(int).tolist()))) > 180
    else:
        tinted = np.average([COLOURS[kind], (230, 0, 0)], axis=0, weights=(110, 145))
        assert image.getpixel((96, 160)) == pytest.approx(tinted, abs=8)


def test_frames_of_one_stamp_and_log_time_each_show_their_own_pixels(tmp_path, run):
    """A bag that is recorded on a simulation's coarse clock has such frames."""
    contents = [png(picture({(row, 1): ("red", 0.3)})) for row in range(4)]
    contents.insert(1, b"no picture")
    with bag_writer(tmp_path / "bag") as write:
        for content in contents:
            kind, data = image_bytes(content, stamp(0))
            write(CAMERA, kind, stamp(0), data)
    run(tmp_path / "bag", output=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    shown = re.findall(r'base64,([^"]*)"/>\s*<polygon class="hit" points="(.*?)"', page)
    assert len(shown) == 4
    for jpeg, points in shown:
        centre = np.array(re.split("[ ,]", points), float).reshape(4, 2).mean(axis=0)
        pixel = Image.open(io.BytesIO(base64.b64decode(jpeg))).getpixel(tuple(centre.astype(int).tolist()))
        assert pixel == pytest.approx((76, 0, 0), abs=8)
