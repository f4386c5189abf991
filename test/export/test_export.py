"""The command: what it writes is ground truth for its source, and it replaces nothing."""

import io
import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from support.colour_model import LABELS, box_of, paint, write_colour_model
from support.evaluation import (
    SIDE,
    image_bytes,
    make_scenes,
    picture,
    png,
    stamp,
    true_boxes,
    write_bag,
    write_folder,
    write_json,
    write_scene_bag,
    write_yolo_labels,
)
from support.task_models import ANGLE, keypoints_of, write_task_model
from support.video import encode, write_video_bag

from yolo_trt_ros.cli import main
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.evaluation.evaluate import evaluate
from yolo_trt_ros.evaluation.exports.bag import bag_writer
from yolo_trt_ros.evaluation.request import Request
from yolo_trt_ros.export.new_folder import filling
from yolo_trt_ros.media.sources.bag import BagSource
from yolo_trt_ros.util.errors import UserError

SCENES = make_scenes(12)
TOPICS = ("/left/image", "/right/image")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export(model, out):
    def export(*arguments, model=model, backend="cpu"):
        return main(
            ["export", *map(str, (*arguments, "--model", model, "--backend", backend, "--output", out))]
        )

    return export


@pytest.fixture
def score(model):
    def score(*sources, model=model, backend="cpu", **options):
        return evaluate(
            Request(sources, settings={"model": str(model), "backend": backend}, **options)
        ).metrics

    return score


def manifest(out):
    return [json.loads(line) for line in (out / "frames.jsonl").read_text().splitlines()]


def jpeg(scene, **options):
    Image.fromarray(picture(scene)[..., ::-1]).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def assert_perfect(metrics, frames):
    assert (metrics["ap"], metrics["frames_scored"], metrics["labels_without_frames"]) == (1, frames, [])


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_an_export_is_ground_truth_for_its_bag(tmp_path, out, export, score, form, backend):
    bag = write_bag(tmp_path / "bag", [jpeg(scene) for scene in SCENES])
    assert export(bag, "--frames", 6, "--format", form, backend=backend) == 0
    assert_perfect(score(bag, ground_truth=out, backend=backend), 6)
    description = out / ("data.yaml" if form == "yolo" else "annotations/instances_default.json")
    assert_perfect(score(bag, ground_truth=description, backend=backend), 6)
    assert "Model-labelled by colours.onnx" in description.read_text()


def test_a_draft_has_no_box_below_the_threshold(tmp_path, out, export):
    # The dim cell scores under 0.2, which the tracker that surveys the frames is still given.
    bag = write_bag(tmp_path / "bag", [paint({(0, 0): "red", (3, 3): (50, 0, 0)})])
    assert export(bag, "--frames", 1, "--format", "coco") == 0
    [box] = json.loads((out / "annotations/instances_default.json").read_text())["annotations"]
    assert box["bbox"][:2] == [0, 0]


def test_frames_of_a_bags_video_are_exported(tmp_path, out, export, score, backend):
    bag = write_video_bag(tmp_path / "bag", encode([picture(scene) for scene in SCENES], gop=5, b_frames=2))
    assert export(bag, "--frames", 5, backend=backend) == 0
    assert_perfect(score(bag, ground_truth=out, backend=backend), 5)


def test_an_export_is_ground_truth_for_its_own_images(tmp_path, out, export, score):
    assert export(write_bag(tmp_path / "bag", map(picture, SCENES)), "--frames", 10) == 0
    assert_perfect(score(out / "images", ground_truth=out), 10)
    assert_perfect(score(out / "data.yaml", ground_truth=out / "data.yaml"), 2)


def test_its_yaml_gives_its_own_labels_where_the_source_has_others(tmp_path, out, export, score):
    images = write_folder(tmp_path / "old/images", SCENES)
    write_yolo_labels(tmp_path / "old/labels", true_boxes(SCENES, seed=0))
    assert export(images, "--frames", 5) == 0
    assert_perfect(score(images, ground_truth=out / "data.yaml"), 5)


def same_stamps(tmp_path):
    return [write_scene_bag(tmp_path / name, make_scenes(4, seed)) for seed, name in enumerate("ab")], ()


def two_cameras(tmp_path):
    left, right = (
        BagSource(write_scene_bag(tmp_path / str(seed), make_scenes(4, seed))) for seed in range(2)
    )
    with bag_writer(tmp_path / "bag") as write:
        for topic, source in zip(TOPICS, (left, right), strict=True):
            for channel, time, data in source.bag.messages(source.topic):
                write(topic, channel.type, time, data)
    return [tmp_path / "bag"], TOPICS


def nested_images(tmp_path):
    for seed, name in enumerate(("day", "night")):
        write_folder(tmp_path / "photos" / name, make_scenes(4, seed))
    return [tmp_path / "photos"], ()


def listed_images(tmp_path):
    write_folder(tmp_path / "day", SCENES[:4])
    write_folder(tmp_path / "images", SCENES[4:])
    (tmp_path / "lists").mkdir()
    names = [f"../day/{at}.png" for at in range(4)] + [f"../images/{at}.png" for at in range(4, 8)]
    (tmp_path / "lists/some.txt").write_text("\n".join(names))
    return [tmp_path / "lists/some.txt"], ()


def no_stamps(tmp_path):
    with bag_writer(tmp_path / "bag") as write:
        for position, scene in enumerate(SCENES):
            kind, data = image_bytes(png(picture(scene)), 0)
            write(TOPICS[0], kind, stamp(position), data)
    return [tmp_path / "bag"], ()


def videos(tmp_path):
    for seed in range(2):
        with av.open(str(tmp_path / f"{seed}.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", 10, width=SIDE, height=SIDE)
            for scene in make_scenes(4, seed):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(scene), "bgr24")))
            container.mux(stream.encode())
    return [tmp_path / "0.mp4", tmp_path / "1.mp4"], ()


@pytest.mark.parametrize("make", [same_stamps, two_cameras, nested_images, listed_images, no_stamps, videos])
def test_labels_find_their_frames_after_a_labelling_tool(tmp_path, out, export, score, make):
    sources, topics = make(tmp_path)
    assert export(*sources, "--frames", 6, *(word for topic in topics for word in ("--topic", topic))) == 0
    assert_perfect(score(*sources, ground_truth=out), 6)

    # Label Studio's YOLO export: one folder, and a prefix on each name.
    (again := tmp_path / "again/labels").mkdir(parents=True)
    (again.parent / "classes.txt").write_text("\n".join(LABELS))
    for number, file in enumerate(out.glob("labels/*/*.txt")):
        shutil.copy(file, again / f"{number + 0xABCDEF00:x}__{file.name}")
    assert_perfect(score(*sources, ground_truth=again.parent, topic=topics), 6)

    # Its JSON export, once every prediction is accepted.
    tasks = json.loads((out / "label_studio/tasks.json").read_text())
    assert all((out / unquote(task["data"]["image"].partition("?d=")[2])).is_file() for task in tasks)
    accepted = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    assert_perfect(score(*sources, ground_truth=write_json(tmp_path / "ls.json", accepted), topic=topics), 6)


@pytest.mark.parametrize(("form", "labels"), [("yolo", "data.yaml"), ("yolo", "labels"), ("coco", "")])
def test_an_export_of_one_camera_is_scored_on_that_one(tmp_path, out, export, score, form, labels):
    [bag], _ = two_cameras(tmp_path)
    assert export(bag, "--topic", TOPICS[1], "--format", form) == 0
    assert_perfect(score(bag, ground_truth=out / labels), 4)


def test_a_jpeg_is_copied_unless_tools_would_show_it_otherwise(tmp_path, out, export):
    (exif := Image.Exif())[0x0112] = 6
    (photos := tmp_path / "photos").mkdir()
    (photos / "plain.jpeg").write_bytes(plain := jpeg(SCENES[0]))
    (photos / "turned.jpg").write_bytes(jpeg(SCENES[1], exif=exif))
    assert export(photos, "--format", "COCO") == 0
    assert (out / "images/default/plain.jpg").read_bytes() == plain
    upright = ImageOps.exif_transpose(Image.open(photos / "turned.jpg"))
    assert np.abs(np.subtract(Image.open(out / "images/default/turned.png"), upright, dtype=int)).mean() < 1


def test_unsure_frames_come_first_and_duplicates_never(tmp_path, out, export, capsys):
    sure = [{(column, 0): ("red", 1)} for column in range(4)]
    unsure = [{(1, 2): ("green", light)} for light in (0.3, 0.31, 0.32)]
    assert export(write_folder(tmp_path / "photos", sure + unsure + sure)) == 0
    entries = sorted(manifest(out), key=lambda entry: entry["rank"])
    assert entries[0]["frame"] == "4.png"
    assert sorted(int(entry["frame"][:-4]) % 7 for entry in entries[1:]) == [0, 1, 2, 3]
    assert "near duplicates" in capsys.readouterr().out


def test_the_frame_that_a_track_misses_comes_first(tmp_path, out, export):
    scenes = [{(1, 1): ("red", 1)}] * 14
    scenes[9] = {}
    assert export(write_scene_bag(tmp_path / "bag", scenes), "--frames", 1) == 0
    assert [(one["image"], one["flickers"]) for one in manifest(out)] == [(f"images/train/{stamp(9)}.png", 1)]
    assert (out / f"labels/train/{stamp(9)}.txt").read_text() == ""


def test_the_frame_on_which_a_baseline_disagrees_comes_first(tmp_path, out, export, model):
    scenes = [{(at % 4, at // 4): ("blue" if at == 5 else "red", 1)} for at in range(8)]
    bag = write_bag(tmp_path / "bag", [b"damaged", *(png(picture(scene)) for scene in scenes)])
    settings = {"model": str(model), "backend": "cpu", "classes": "red"}
    evaluate(Request([bag], tmp_path / "before", settings))
    assert export(bag, "--frames", 1, "--baseline", tmp_path / "before") == 0
    assert [(Path(one["image"]).stem, one["disagreements"]) for one in manifest(out)] == [(str(stamp(6)), 1)]


def test_corrected_labels_are_never_replaced(tmp_path, out, export, capsys):
    bag = write_scene_bag(tmp_path / "bag", SCENES[:3])
    assert export(bag) == 0
    next(out.glob("labels/*/*.txt")).write_text("1 0.5 0.5 0.1 0.1\n")
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    assert export(bag) == 1
    assert "new or empty folder" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before


def test_a_file_that_appears_during_the_export_is_kept(out):
    with pytest.raises(UserError, match=r"data\.yaml"), filling(out) as staging:
        (staging / "data.yaml").write_text("draft")
        (out / "data.yaml").write_text("mine")
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [("data.yaml", "mine")]


def test_a_refused_export_leaves_nothing(tmp_path, out, export, capsys):
    assert export(write_bag(tmp_path / "bag", [b"x"])) == 1
    assert export(tmp_path / "bag", "--frames", 0) == 2
    assert export(write_folder(tmp_path / "photos", SCENES[:1]), "--classes", "purple") == 2
    shutil.rmtree(tmp_path / "bag")
    assert export(tmp_path) == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("No frame", "--frames must", "purple", "outside it"))
    assert not out.exists()


def test_names_stay_text_and_become_distinct(tmp_path, out, export):
    names = ['a: <b c="d">', "no", "no", "é & ü"]
    (tmp_path / "names.yaml").write_text(yaml.safe_dump({"names": names}))
    photos = write_folder(tmp_path / "photos", [{(0, 0): ("blue", 1)}])
    assert export(photos, "--labels", tmp_path / "names.yaml") == 0
    names[2] = "no (2)"
    assert list(yaml.safe_load((out / "data.yaml").read_text())["names"].values()) == names
    assert [
        one.get("value") for one in ElementTree.parse(out / "label_studio/interface.config").iter("Label")
    ] == names
    assert (out / "labels/train/0.txt").read_text().startswith("1 ")


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_drafts_are_of_the_models_kind(tmp_path, out, export, task):
    model, cell = write_task_model(tmp_path / "task.onnx", task), (1, 2)
    photos = write_folder(tmp_path / "photos", [scene := {cell: ("red", 1)}])
    assert export(photos, model=model) == 0
    values = np.loadtxt(out / "labels/train/0.txt")[1:]
    description = yaml.safe_load((out / "data.yaml").read_text())
    regions = json.loads((out / "label_studio/tasks.json").read_text())[0]["predictions"][0]["result"]
    shutil.rmtree(out)
    assert export(photos, "--format", "coco", model=model) == 0
    coco = COCO(next(out.glob("annotations/*.json")))
    with Detector(model=str(model), backend="cpu") as detector:
        found = detector.detect(picture(scene))

    if task == "pose":
        x, y, _ = keypoints_of(cell)[0]
        assert description["kpt_shape"] == [2, 3]
        assert values[4:] == pytest.approx([x / SIDE, y / SIDE, 2, 0, 0, 0], abs=1e-5)
        assert coco.anns[1]["keypoints"] == pytest.approx([x, y, 2, 0, 0, 0], abs=1e-2)
        assert [region.get("parentID") for region in regions] == [None, regions[0]["id"]]
        return
    assert values * SIDE == pytest.approx(coco.anns[1]["segmentation"][0], abs=1e-2)
    if task == "segment":
        mask = coco.annToMask(coco.anns[1]).astype(bool)
        assert (mask & found.masks[0]).sum() / (mask | found.masks[0]).sum() > 0.97
        assert np.ravel(regions[0]["value"]["points"]) == pytest.approx(values * 100, abs=1e-2)
    else:
        assert values * SIDE == pytest.approx(found.corners.ravel(), abs=1e-2)
        box = regions[0]["value"]
        assert box["rotation"] == pytest.approx(np.degrees(ANGLE), abs=1e-2)
        centre = complex(box["x"], box["y"]) + complex(box["width"], box["height"]) / 2 * np.exp(1j * ANGLE)
        assert [centre.real, centre.imag] == pytest.approx(
            np.reshape(box_of(cell), (2, 2)).mean(0) * 100 / SIDE, abs=1e-2
        )


@pytest.mark.parametrize("form", ["yolo", "coco"])
@pytest.mark.parametrize(
    ("task", "key"), [("segment", "mask_ap"), ("pose", "keypoint_ap"), ("obb", "oriented_ap")]
)
def test_drafts_of_each_kind_score_1(tmp_path, out, export, score, task, key, form):
    model = write_task_model(tmp_path / "task.onnx", task)
    bag = write_scene_bag(
        tmp_path / "bag", [{(at, at): ("red", 1), (3, 0): ("blue", 0.9)} for at in range(3)]
    )
    assert export(bag, "--format", form, model=model) == 0
    metrics = score(bag, ground_truth=out, model=model, output=tmp_path / "scores")
    assert metrics[key] == 1
    # A YOLO outline has no box of its own.
    assert metrics["ap"] == 1 or (task, form) == ("segment", "yolo")
    assert f"<b>1.000</b>{key.replace('_ap', ' AP')}" in (tmp_path / "scores/report.html").read_text()
