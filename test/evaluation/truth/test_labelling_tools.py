"""VOC, CVAT and Label Studio labels score as the same labels in COCO, and their XML is bounded."""

import sys

import numpy as np
import pytest
from support.colour_model import LABELS, box_of
from support.evaluation import (
    coco_document,
    make_scenes,
    true_boxes,
    write_folder,
    write_json,
    write_scene_bag,
    write_yolo_labels,
)
from support.labelling_tools import (
    corners,
    cvat_document,
    label_studio_tasks,
    write_cvat_images,
    write_cvat_video,
    write_voc,
)
from support.limits import printed_under_memory_cap

from yolo_trt_ros.evaluation.truth import load_ground_truth
from yolo_trt_ros.evaluation.truth.xml_files import elements
from yolo_trt_ros.util.errors import UserError

SCENES = make_scenes(12)
BOXES = [[] if at in (0, 11) else frame for at, frame in enumerate(true_boxes(SCENES, seed=1))]
KEYS = ("frames_scored", "ap", "ap50", "ap75", "ap_medium", "precision", "recall")


def score(metrics):
    return [metrics[key] for key in KEYS]


@pytest.fixture
def images(tmp_path):
    return write_folder(tmp_path / "set/JPEGImages", SCENES)


@pytest.fixture
def expected(tmp_path, images, run):
    metrics = run(images, ground_truth=write_json(tmp_path / "coco.json", coco_document(BOXES)))
    assert 0.1 < metrics["ap"] < 0.9
    return pytest.approx(score(metrics), abs=1e-9)


def read(folder, text):
    (folder / "a.xml").write_text(text)
    return load_ground_truth(folder / "a.xml", None, None, [])


def test_voc(tmp_path, images, run, expected):
    labels = write_voc(tmp_path / "set/Annotations", BOXES)
    (tmp_path / "set/ImageSets").mkdir()
    (tmp_path / "set/ImageSets/red_val.txt").write_text("0 -1\n1  1\n")
    renamed = write_voc(tmp_path / "renamed", BOXES, [f"x{at}" for at in range(12)])
    for source, truth in ((images, labels), (images.parent, labels.parent), (images, renamed)):
        assert score(run(source, ground_truth=truth)) == expected


def test_cvat_for_images_and_for_video(tmp_path, images, run, expected):
    (tmp_path / "task").mkdir()
    assert (
        score(run(images, ground_truth=write_cvat_images(tmp_path / "task/annotations.xml", BOXES).parent))
        == expected
    )
    bag = write_scene_bag(tmp_path / "bag", SCENES)
    assert score(run(bag, ground_truth=write_cvat_video(tmp_path / "video.xml", BOXES))) == expected


def test_a_cvat_task_of_every_third_frame_from_the_second(tmp_path, run):
    labels = write_cvat_video(tmp_path / "video.xml", true_boxes(SCENES[1::3]), start=1, step=3)
    metrics = run(write_scene_bag(tmp_path / "bag", SCENES), ground_truth=labels)
    assert (metrics["frames_scored"], metrics["ap"]) == (4, pytest.approx(1))


@pytest.mark.parametrize("prefix", ["3f2a9c1e-", "3f2a9c1e__", "0b1c2d3e__3f2a9c1e-"])
def test_label_studios_exports(tmp_path, images, run, expected, prefix):
    for file in list(images.iterdir()):
        file.rename(images / f"my shot ({file.stem}).png")
    stems = [f"{prefix}my_shot_{at}" for at in range(12)]
    yolo = write_yolo_labels(tmp_path / "yolo/labels", BOXES)
    for at, stem in enumerate(stems):
        (yolo / f"{at}.txt").rename(yolo / f"{stem}.txt")
    (yolo.parent / "classes.txt").write_text("\n".join(LABELS))
    tasks = label_studio_tasks(BOXES, [f"/data/upload/1/{stem}.png" for stem in stems])
    brief = [
        {
            "id": task["id"],
            "annotation_id": 1,
            **task["data"],
            "label": [one["value"] for one in task["annotations"][0]["result"]],
        }
        for task in tasks
    ]
    local = label_studio_tasks(
        BOXES, [f"/data/local-files/?d=set%2Fmy%20shot%20({at}).png" for at in range(12)]
    )
    coco = coco_document(BOXES, [f"images\\1\\{stem}.png" for stem in stems])
    documents = [
        write_json(tmp_path / f"{at}.json", one) for at, one in enumerate((tasks, brief, local, coco))
    ]
    for truth in (yolo.parent, write_voc(tmp_path / "voc", BOXES, stems), *documents):
        assert score(run(images, ground_truth=truth)) == expected


def test_label_studios_turned_boxes_and_skipped_tasks(tmp_path):
    turned, skipped = label_studio_tasks([[("red", (0, 0, 1, 1))], []])
    skipped["annotations"][0]["was_cancelled"] = True
    [result] = turned["annotations"][0]["result"]
    result.update(original_width=200, original_height="100")
    result["value"].update(x=50, y=20, width=10, height=40, rotation=90)
    [frame] = load_ground_truth(write_json(tmp_path / "a.json", [turned, skipped]), None, None, []).frames
    np.testing.assert_allclose(frame.xyxy * (200, 100, 200, 100), [[60, 20, 100, 40]])


def test_each_cvat_shape_gives_the_box_around_it(tmp_path):
    shapes = [
        f'<box label="red" {corners((0, 30, 40, 50))} rotation="90"/>',
        '<ellipse label="red" cx="20" cy="40" rx="20" ry="10" rotation="90"/>',
        '<polygon label="red" points="10,20;30,25;15,60"/>',
        '<polygon label="red" group_id="1" points="10,20;11,21;10,21"/>',
        '<mask label="red" group_id="1" rle="0, 1" left="29" top="59" width="1" height="1"/>',
        '<skeleton label="red"><points outside="0" points="10,60"/><points outside="1" points="0,0"/>'
        '<points outside="0" points="30,20"/></skeleton>',
        '<polyline label="red" points="1,2;3,4"/><tag label="red"/>',
    ]
    truth = read(tmp_path, cvat_document("annotation", 1, f'<image name="a.png">{"".join(shapes)}</image>'))
    np.testing.assert_allclose(truth.frames[0].xyxy, [[10, 20, 30, 60]] * 5)
    assert "1 <polyline>" in truth.warnings[0]


def track(*keys):
    boxes = "".join(
        f'<box frame="{frame}" outside="{outside}" {corners((x, 0, x + 9, 9))}/>'
        for frame, outside, x in keys
    )
    return f'<track id="0" label="red">{boxes}</track>'


def test_a_track_is_filled_in_between_its_key_frames_unless_it_is_outside(tmp_path):
    truth = read(
        tmp_path, cvat_document("interpolation", 7, track((0, 0, 0), (2, 0, 10), (4, 1, 90), (6, 0, 50)))
    )
    assert [frame.xyxy[:, 0].tolist() for frame in truth.frames] == [[0], [5], [10], [10], [], [], [50]]


def test_cvats_tracks_score_the_trackers(tmp_path, run):
    bag = write_scene_bag(tmp_path / "bag", [{(1, 1): ("red", 1)}] * 8)
    box = corners(box_of((1, 1)))
    halves = "".join(
        f'<track label="red"><box frame="{start}" {box}/><box frame="{start + 3}" {box}/></track>'
        for start in (0, 4)
    )
    (tmp_path / "a.xml").write_text(cvat_document("interpolation", 8, halves))
    metrics = run(bag, ground_truth=tmp_path / "a.xml", tracking=True)
    # The one found track is confirmed from its second frame, and can be only one of the two true ones.
    assert (metrics["mota"], metrics["idf1"]) == pytest.approx((7 / 8, 2 * 4 / (8 + 7)))


def test_the_voc_challenges_own_files(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>8</ymax></bndbox>"
    [frame] = read(
        tmp_path,
        "<annotation><source><database>The VOC2007 Database</database></source><object><name>person</name>"
        f"<difficult>1</difficult><part><name>head</name>{box.replace('5', '3')}</part>{box}"
        "</object></annotation>",
    ).frames
    assert (frame.xyxy.tolist(), frame.crowd.tolist()) == ([[0, 0, 5, 8]], [True])


ENTITIES = "".join(f'<!ENTITY e{at + 1} "{f"&e{at};" * 10}">' for at in range(12))
EXCESSES = {
    "has a DOCTYPE": lambda: f'<!DOCTYPE a [<!ENTITY e0 "lol">{ENTITIES}]><annotation>&e12;</annotation>',
    "has a DOCTYPE, whose": lambda: '<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]><annotation>&e;</annotation>',
    "nested over 32": lambda: "<annotation>" * 100_000,
    "over 16 MiB": lambda: f'<annotation a="{"x" * (17 << 20)}"/>',
    "over 1,000,000 frames": lambda: cvat_document("interpolation", 10**9, track((0, 0, 0))),
    "between key frames": lambda: cvat_document("interpolation", 9, track((0, 0, 0), (10**9, 0, 0))),
    "over 512 MiB": lambda: "",
}


def test_the_elements_that_are_held_at_once_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[elements.__module__], "MAX_ELEMENTS", 3)
    (path := tmp_path / "a.xml").write_text(
        f"<annotations>{'<image><a/><a><b/></a></image>' * 9}</annotations>"
    )
    assert len(list(elements(path))) == 10
    path.write_text(f"<annotations><track>{'<box/>' * 4}</track></annotations>")
    with pytest.raises(UserError, match="one <track> holds over 3 elements"):
        list(elements(path))


@pytest.mark.parametrize("cause", EXCESSES)
def test_xml_past_a_limit_is_refused_under_a_memory_cap(tmp_path, cause):
    with (path := tmp_path / "a.xml").open("w") as file:
        if not file.write(EXCESSES[cause]()):
            file.truncate(513 << 20)
    imports = "from yolo_trt_ros.evaluation.truth import load_ground_truth"
    said = printed_under_memory_cap(imports, "load_ground_truth(sys.argv[1], None, None, [])", path)
    assert str(path) in said and cause in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotation><object>", "cannot be read as XML.*line 1"),
        ("<launch/>", "begins with <launch>"),
        ("<annotation><object><name>a</name></object></annotation>", "<object> has no bndbox/xmin"),
        (
            cvat_document("interpolation", 2, track((0, 0, 1.5))).replace("1.5", "1,5"),
            "xtl of a <box> is '1,5'",
        ),
        (cvat_document("interpolation", 2, track((5, 0, 0))), "frame 5, which is not among"),
    ],
)
def test_bad_xml_is_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"a.xml.*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize("number", [None, [], float("nan")])
def test_a_label_studio_box_without_a_number_is_named_by_its_image(tmp_path, number):
    tasks = label_studio_tasks([[("red", (0, 0, 9, 9))]], ["street.png"])
    tasks[0]["annotations"][0]["result"][0]["value"]["x"] = number
    with pytest.raises(UserError, match=r"a box of street\.png has something that is no number"):
        load_ground_truth(str(write_json(tmp_path / "a.json", tasks)), None, None, [])
