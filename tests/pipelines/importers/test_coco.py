"""The COCO importer."""

import json

import numpy as np
import pytest

from lcm.errors import InputError
from pipelines.importers import coco
from tests.pipelines.importers.annotated_set import (
    BOXES,
    HEIGHT,
    IDS,
    OBJECTS,
    PIXELS,
    WIDTH,
    coco_file,
    corners,
    count,
    decoded,
    read,
    runs,
    windows,
    write,
)


def test_two_files_that_disagree_on_an_image_are_refused(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "first.json", coco_file())
    write(tmp_path / "second.json", coco_file())
    assert count(read(coco, tmp_path)[2], "repeated") == 1
    write(tmp_path / "second.json", coco_file([{}]))
    with pytest.raises(InputError, match=r"second\.json.*other objects in .*first\.json"):
        read(coco, tmp_path)


def test_panoptic_things_are_objects(tmp_path):
    colours = np.array([[9, 0, 0], [1, 2, 3], [7, 0, 200]], np.uint8)
    ids = (colours.astype(int) @ [1, 256, 65536]).tolist()
    content = coco_file(name="a.jpg")
    segments = [{"id": ids[at + 1], "category_id": at, "bbox": box, "area": 1} for at, box in enumerate(BOXES)]
    segments.append({"id": ids[0], "category_id": 5, "bbox": [0, 0, WIDTH, HEIGHT]})
    content["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}]
    content["categories"].append({"id": 5, "name": "sky", "isthing": 0})
    for split in ("train", "val"):
        write(tmp_path / f"panoptic/panoptic_{split}.json", content)
        write(tmp_path / f"panoptic/panoptic_{split}/a.png", colours[IDS])
        write(tmp_path / f"images/{split}/a.jpg")
    scenes, _, left_out = read(coco, tmp_path / "panoptic/panoptic_val.json")
    assert (scenes["a"].truth, count(left_out, "stuff")) == ({"objects": OBJECTS}, 1)
    np.testing.assert_array_equal(decoded(scenes["a"].instances), IDS)
    assert scenes["a"].image == (tmp_path / "images/val/a.jpg").read_bytes()


@pytest.mark.parametrize(
    "field",
    [{"coco_url": "http://localhost/val/a.png"}, {"file_name": "C:\\Data\\Val\\A.PNG"}, {"file_name": "/val/a.jpg"}],
)
def test_an_image_is_found_by_the_end_of_its_path(tmp_path, field):
    write(tmp_path / "val/a.png")
    write(tmp_path / "train/a.png", b"another image")
    write(tmp_path / "lvis.json", windows(json.dumps(coco_file() | {"images": [{"id": 1} | field]})))
    (scene,) = read(coco, tmp_path)[0].values()
    assert (scene.key.lower(), scene.truth) == ("a", {"objects": OBJECTS})


@pytest.mark.parametrize(
    ("flags", "more", "options", "kept"),
    [
        ((1, 1), {}, {}, 2),
        ((0, 1), {"attributes": {"occluded": False, "rotation": 0.0}}, {}, 2),
        ((0, 1), {"attributes": {"occluded": False}}, {"crowds": "drop"}, 1),
        ((0, 1), {}, {}, 1),
        ((0, 1), {}, {"crowds": "keep"}, 2),
    ],
)
def test_the_crowd_flag_means_a_crowd_unless_it_only_marks_a_mask(tmp_path, flags, more, options, kept):
    write(tmp_path / "a.png")
    annotations = [{"iscrowd": flag, "segmentation": runs(at == IDS)} | more for at, flag in enumerate(flags, 1)]
    write(tmp_path / "a.json", coco_file(annotations))
    scenes, _, left_out = read(coco, tmp_path, **options)
    assert (scenes["a"].truth["objects"], count(left_out, "crowd")) == (OBJECTS[:kept], 2 - kept)


def test_keypoints_are_named_attributes_and_missing_where_unlabelled(tmp_path):
    write(tmp_path / "a.png")
    content = coco_file([{"keypoints": [4, 6, 2, 0, 0, 0, 5, 7, 1], "num_keypoints": 2, "weight": 3}])
    content["categories"][0]["keypoints"] = ["head", "tail", "foot"]
    write(tmp_path / "a.json", content)
    points = {"head_x": 4, "head_y": 6, "tail_x": None, "tail_y": None, "foot_x": 5, "foot_y": 7}
    assert read(coco, tmp_path)[0]["a"].truth["objects"] == [OBJECTS[0] | {"attributes": {"weight": 3} | points}]
    (item,) = read(coco, tmp_path, label="Weight")[0]["a"].truth["objects"]
    assert (item["label"], item["attributes"]["category"]) == ("3", "nut")


def test_an_object_without_a_mask_keeps_the_others_masks_out_of_the_truth_only(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "a.json", coco_file([{}, {"segmentation": runs(IDS == 2), "bbox": []}]))
    scene = read(coco, tmp_path)[0]["a"]
    assert (scene.truth["objects"], scene.mask) == (OBJECTS, None)
    np.testing.assert_array_equal(decoded(scene.instances), IDS * (IDS == 2))


@pytest.mark.parametrize(
    "segmentation",
    [{"size": [HEIGHT, WIDTH], "counts": counts} for counts in ("5", "o", "é", [5], [-1, HEIGHT * WIDTH + 1])]
    + [[[0, 0, 1e12, 0, 5, 5]], [[0, 0, 1, 1, 2]]],
)
def test_a_broken_segmentation_is_refused(tmp_path, segmentation):
    write(tmp_path / "a.png")
    write(tmp_path / "a.json", coco_file([{"segmentation": segmentation}]))
    with pytest.raises(InputError, match=r"a\.json, image 'a\.png'"):
        read(coco, tmp_path)


def test_annotations_follow_a_resized_image_and_not_another_aspect(tmp_path):
    write(tmp_path / "a.png", PIXELS.repeat(2, 0).repeat(2, 1))
    write(tmp_path / "a.json", coco_file([{"segmentation": [corners(BOXES[0])]}, {"segmentation": runs(IDS == 2)}]))
    scene = read(coco, tmp_path)[0]["a"]
    assert [item["box"] for item in scene.truth["objects"]] == (2 * np.array(BOXES)).tolist()
    np.testing.assert_array_equal(decoded(scene.instances), IDS.repeat(2, 0).repeat(2, 1))
    write(tmp_path / "a.png", PIXELS[:, :40])
    with pytest.raises(InputError, match=r"for 48×32 pixels, but .* has 40×32"):
        read(coco, tmp_path)
