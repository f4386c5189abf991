"""Each form of labels gives the same score, and what does not fit is reported."""

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.colour_model import LABELS
from support.evaluation import (
    coco_document,
    make_scenes,
    stamp,
    true_boxes,
    write_folder,
    write_json,
    write_labelled_bag,
    write_scene_bag,
    write_yolo_labels,
)

from yolo_trt_ros.cli import main
from yolo_trt_ros.evaluation.truth import GroundTruth, load_ground_truth
from yolo_trt_ros.evaluation.truth.class_mapping import UNSCORED, match_classes
from yolo_trt_ros.formats.common.labels import built_in
from yolo_trt_ros.util.errors import SettingError, UserError

SCENES = make_scenes(12)
BOXES = true_boxes(SCENES, seed=1)


@pytest.fixture
def images(tmp_path):
    return write_folder(tmp_path / "data" / "images" / "val", SCENES)


@pytest.fixture
def expected(tmp_path, images, run):
    labels = write_json(tmp_path / "plain.json", coco_document(BOXES))
    return pytest.approx(score(run(images, ground_truth=labels)), abs=1e-4)


def score(metrics):
    return [metrics[key] for key in ("frames_scored", "ap", "ap50", "recall")]


def test_yolo_labels_by_index_and_by_the_datasets_names(tmp_path, images, run, expected):
    assert score(run(images, ground_truth=write_yolo_labels(tmp_path / "by_index", BOXES))) == expected
    labels = write_yolo_labels(tmp_path / "data" / "labels" / "val", BOXES, LABELS[::-1])
    (tmp_path / "data" / "data.yaml").write_text("names: [White, BLUE, green, red]\n")
    assert score(run(images, ground_truth=labels)) == expected
    assert score(run(tmp_path / "data", ground_truth=tmp_path / "data")) == expected


@pytest.mark.parametrize(
    ("images_at", "labels_at", "entries"),
    [
        ("images/val", "labels/val", "path: /content/gone\nval: images/val"),
        ("images/val", "labels/val", "val: [val.txt]"),
        ("valid/images", "valid/labels", "val: ../valid/images"),
    ],
    ids=["ultralytics", "list file", "roboflow"],
)
def test_a_dataset_is_found_from_any_of_its_parts(
    tmp_path, run, model, expected, capsys, images_at, labels_at, entries
):
    root = tmp_path / "set"
    images = write_folder(root / images_at, SCENES)
    labels = write_yolo_labels(root / labels_at, BOXES, LABELS[::-1])
    (root / "val.txt").write_text("".join(f"./{images_at}/{at}.png\n" for at in range(len(SCENES))))
    (root / "other.yaml").write_text("val: /elsewhere/images\nnames: [a, b, c, d]\n")
    (dataset := root / "cells.yaml").write_text(f"{entries}\nnames: [white, blue, green, red]\n")
    for source, truth in ((images, labels), (images, labels.parent), (images, dataset), (dataset, dataset)):
        assert score(metrics := run(source, ground_truth=truth)) == expected
    assert main(["evaluate", str(dataset), "--model", str(model), "--backend", "cpu"]) == 0
    assert f"AP {metrics['ap']:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "cause"),
    [("val: gone", "gone, which does not exist"), ("names: [a]", "no `val`"), ("val: [", "not valid YAML")],
)
def test_a_bad_dataset_file_is_named(tmp_path, run, text, cause):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(UserError, match=f"data.yaml.*{cause}"):
        run(tmp_path / "data.yaml")


def test_keypoints_are_not_taken_for_an_outline(tmp_path):
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 2]\nnames: [tiger]\n")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.2 0.4 0.45 0.45 0.55 0.55\n")
    [frame] = load_ground_truth(tmp_path, None, None, []).frames
    np.testing.assert_allclose(frame.xyxy, [[0.4, 0.3, 0.6, 0.7]])


def with_text_ids(document):
    for entry in document["images"] + document["categories"]:
        entry["id"] = f"id-{entry['id']}"
    for one in document["annotations"]:
        one.update(image_id=f"id-{one['image_id']}", category_id=f"id-{one['category_id']}")
        del one["id"]


def with_float_ids(document):
    for one in document["annotations"]:
        one.update(image_id=float(one["image_id"]), category_id=float(one["category_id"]))


def with_outlines_only(document):
    for one in document["annotations"]:
        x, y, width, height = one.pop("bbox")
        one["segmentation"] = [
            [x, y, x + 1, y, x, y + 1],
            [x + width, y + height, x + 2, y + 2, x + 2, y + 3],
        ]


def with_addresses(document):
    for image in document["images"]:
        image["coco_url"] = f"http://example.org/val/{image.pop('file_name')}"


def with_roboflows_parent(document):
    for category in document["categories"]:
        category["supercategory"] = "cells"
    document["categories"].insert(0, {"id": 0, "name": "cells", "supercategory": "none"})


@pytest.mark.parametrize(
    "change", [with_text_ids, with_float_ids, with_outlines_only, with_addresses, with_roboflows_parent]
)
def test_coco_files_as_other_tools_write_them(tmp_path, images, run, expected, change):
    change(document := coco_document(BOXES))
    labels = write_json(images / "_annotations.coco.json", document)
    assert list(load_ground_truth(labels, None, None, []).names.values()) == list(LABELS)
    assert score(run(images, ground_truth=images, output=tmp_path / "out")) == expected


@pytest.mark.parametrize("option", ["topic", "ground_truth_topic", "ground_truth_labels", "detections_topic"])
def test_an_option_that_would_have_no_effect_is_refused(tmp_path, images, run, option):
    labels = write_json(tmp_path / "labels.json", coco_document(BOXES))
    with pytest.raises(SettingError, match=f"--{option.replace('_', '-')} "):
        run(images, ground_truth=labels, **{option: "coco"})


def test_a_mistyped_folder_of_labels_is_not_only_taken_for_a_topic(tmp_path, run):
    with pytest.raises(UserError, match=r"no file or folder lables, and .* no Detection2DArray topic"):
        run(write_scene_bag(tmp_path / "bag", SCENES), ground_truth="lables")


def test_yolo_labels_as_other_tools_write_them(tmp_path):
    (tmp_path / "a.txt").write_bytes(
        b"\xef\xbb\xbf0 0.5 0.5 0.2 0.4\r\n\r\n1.0\t.5 .5 .2 .4 0.93\r\n 2 0.4 0.3 0.6 0.3 0.5 0.7 \r\n"
    )
    [frame] = load_ground_truth(tmp_path, None, None, []).frames
    assert frame.categories == [0, 1, 2]
    np.testing.assert_allclose(frame.xyxy, [[0.4, 0.3, 0.6, 0.7]] * 3)


@pytest.mark.parametrize(
    "line", ["0 120 80 30 40", "0 0,5 0,5 0,2 0,2", "car 0.5 0.5 0.1 0.1", "0 0.5 0.5", "0 nan 0 0 0"]
)
def test_a_bad_yolo_line_is_named(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.1 0.1\n{line}\n")
    with pytest.raises(UserError, match=r"a\.txt, line 2"):
        load_ground_truth(tmp_path, None, None, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document: document.pop("categories"), "lacks the field 'categories'"),
        (lambda document: document["annotations"][0].update(bbox=[1, 2]), "bbox of 0.png"),
        (lambda document: document["annotations"][0].update(bbox=[1, 2, None, 4]), "bbox of 0.png"),
        (lambda document: document["annotations"][0].update(category_id=5), "category 5"),
        (lambda document: document["categories"][0].update(name=None), "category 90 has no name"),
        (lambda document: document["images"][1].update(id=500), "same id"),
        (lambda document: document["annotations"].clear(), "no box"),
    ],
)
def test_a_bad_coco_file_is_named(tmp_path, change, cause):
    change(document := coco_document(BOXES))
    with pytest.raises(UserError, match=f"labels.json.*{cause}"):
        load_ground_truth(write_json(tmp_path / "labels.json", document), None, None, [])


@pytest.mark.parametrize(("class_ids", "offset"), [(LABELS, 0), (("0", "1", "2", "3"), 200)])
def test_a_topic_of_the_source_or_of_another_bag(tmp_path, run, expected, class_ids, offset):
    bag = write_labelled_bag(tmp_path / "both", SCENES, BOXES, class_ids, offset)
    assert score(run(bag, ground_truth="/labels")) == expected
    assert score(run(write_scene_bag(tmp_path / "only_images", SCENES), ground_truth=bag)) == expected


def test_a_ros_1_topic_with_its_older_definition(tmp_path, run, expected):
    store = get_typestore(Stores.ROS1_NOETIC)
    for name, text in {
        "ObjectHypothesisWithPose": "int64 id\nfloat64 score",
        "BoundingBox2D": "geometry_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
        "Detection2D": "vision_msgs/ObjectHypothesisWithPose[] results\nvision_msgs/BoundingBox2D bbox",
        "Detection2DArray": "std_msgs/Header header\nvision_msgs/Detection2D[] detections",
    }.items():
        store.register(get_types_from_msg(text, f"vision_msgs/msg/{name}"))
    make = {
        name.rpartition("/")[2]: kind for name, kind in store.types.items() if "std_msgs/msg/Time" not in name
    }
    with rosbag1.Writer(tmp_path / "labels.bag") as writer:
        connection = writer.add_connection("/labels", "vision_msgs/msg/Detection2DArray", typestore=store)
        for position, frame in enumerate(BOXES):
            detections = [
                make["Detection2D"](
                    [make["ObjectHypothesisWithPose"](LABELS.index(label), 1.0)],
                    make["BoundingBox2D"](make["Pose2D"]((x1 + x2) / 2, (y1 + y2) / 2, 0), x2 - x1, y2 - y1),
                )
                for label, (x1, y1, x2, y2) in frame
            ]
            header = make["Header"](0, make["Time"](*divmod(stamp(position), 10**9)), "")
            message = make["Detection2DArray"](header, detections)
            writer.write(connection, stamp(position), store.serialize_ros1(message, connection.msgtype))
    source = write_scene_bag(tmp_path / "images.bag", SCENES, storage="ros1")
    assert score(run(source, ground_truth=tmp_path / "labels.bag")) == expected


@pytest.mark.parametrize(
    "name",
    [
        lambda at: f"{stamp(at)}.jpg",
        lambda at: f"export/{stamp(at) // 10**9}.{stamp(at) % 10**9:09}.png",
        lambda at: f"frame_{at:06}.PNG",
        lambda at: f"photo {at}.jpg",
    ],
    ids=["nanoseconds", "seconds", "position", "frame_id"],
)
def test_file_labels_find_a_bags_frames(tmp_path, run, expected, name):
    bag = write_scene_bag(tmp_path / "bag", SCENES, frame_ids=[f"photo {at}" for at in range(12)])
    labels = write_json(tmp_path / "labels.json", coco_document(BOXES, list(map(name, range(12)))))
    assert score(run(bag, ground_truth=labels)) == expected


def test_bare_numbers_are_taken_for_positions_only_when_asked(tmp_path, run, expected):
    bag, labels = (
        write_scene_bag(tmp_path / "bag", SCENES),
        write_json(tmp_path / "l.json", coco_document(BOXES)),
    )
    with pytest.raises(UserError, match="--match-in-order"):
        run(bag, ground_truth=labels)
    assert score(run(bag, ground_truth=labels, match_in_order=True)) == expected


def test_names_that_repeat_in_several_folders_go_by_their_folder_or_not_at_all(tmp_path, run):
    folders = [write_folder(tmp_path / name, SCENES[at : at + 2]) for name, at in (("day", 0), ("night", 2))]
    boxes = true_boxes(SCENES[:4])
    names = ["day/0.png", "day/1.png", "night\\0.png", "night\\1.png"]
    labels = write_json(tmp_path / "labels.json", coco_document(boxes, names))
    for sources in (folders, [tmp_path], folders[1:]):
        metrics = run(*sources, ground_truth=labels)
        assert (metrics["frames_scored"], metrics["ap50"]) == (metrics["frames"], pytest.approx(1))
    with pytest.raises(UserError, match="just one frame"):
        run(*folders, ground_truth=write_json(labels, coco_document(boxes[:2])))


def test_what_has_no_partner_is_reported_and_not_scored(tmp_path, images, run):
    document = coco_document(true_boxes(SCENES), categories=("red", "green", "violet", "white"))
    document["images"][0]["file_name"] = "elsewhere.png"
    document["images"][1]["width"] = 640
    (images / "2.png").write_bytes(b"not a picture")
    labels = write_json(tmp_path / "labels.json", document)
    metrics = run(images, ground_truth=labels)
    assert (metrics["frames"], metrics["frames_scored"], metrics["precision"]) == (11, 10, 1)
    assert metrics["labelled_frames_without_result"] == ["2.png"]
    assert metrics["frames_without_labels"] == ["0.png"]
    assert metrics["labels_without_frames"] == ["elsewhere.png"]
    assert metrics["frames_of_another_size"] == ["1.png (256x256)"]
    assert [entry["frame"] for entry in metrics["unreadable_frames"]] == ["2.png"]
    assert (metrics["classes_only_in_ground_truth"], metrics["classes_only_in_model"]) == (
        ["violet"],
        ["blue"],
    )
    assert len(metrics["warnings"]) == 7

    metrics = run(images, ground_truth=labels, score_unlabelled=True)
    assert metrics["frames_scored"] == 11 and metrics["precision"] < 1


def test_a_nameless_model_is_matched_in_order_unless_its_boxes_show_another(tmp_path, run):
    (numbers := tmp_path / "numbers.txt").write_text("0\n1\n2\n3\n")
    images = write_folder(tmp_path / "images", scenes := make_scenes(20))
    labels = write_yolo_labels(tmp_path / "labels", true_boxes(scenes))
    (labels / "classes.txt").write_text("\n".join(LABELS))
    assert run(images, ground_truth=labels, settings={"labels": numbers})["ap"] == pytest.approx(1)
    with pytest.raises(UserError, match="not in the order of"):
        run(
            images,
            ground_truth=write_json(tmp_path / "l.json", coco_document(true_boxes(scenes))),
            settings={"labels": numbers},
        )


def test_only_the_wanted_classes_are_scored(tmp_path, images, run):
    labels = write_json(tmp_path / "labels.json", coco_document(true_boxes(SCENES)))
    metrics = run(images, ground_truth=labels, settings={"classes": "green"})
    assert ([row["name"] for row in metrics["classes"]], metrics["ap"]) == (["green"], pytest.approx(1))


def test_an_accent_matches_however_it_is_encoded():
    classes = match_classes(["car", "ve\u0301lo"], None, GroundTruth("labels", [], {0: "V\xe9lo", 1: "car"}))
    assert [classes.ids[place] for place in classes.from_model] == [1, 0]


def test_cocos_91_ids_meet_80_indices_in_darknets_spelling():
    names = built_in("coco")
    ids = {index: name for index, name in enumerate(built_in("coco91")) if name in names}
    darknet = {"airplane": "aeroplane", "motorcycle": "motorbike", "couch": "sofa", "tv": "tvmonitor"}
    labels = [darknet.get(name, name.replace(" ", "")) for name in names]
    for model in (labels, list(map(str, range(80)))):
        classes = match_classes(model, None, GroundTruth("coco", [], ids))
        assert UNSCORED not in classes.from_model
        assert [ids[classes.ids[place]] for place in classes.from_model] == list(names)
    with pytest.raises(UserError, match="--labels"):
        match_classes(["0", "1"], None, GroundTruth("coco", [], ids))
