"""The YOLO importer."""

import numpy as np
import pytest

from lcm.errors import InputError
from pipelines.importers import yolo
from tests.pipelines.importers.annotated_set import (
    BOXES,
    HEIGHT,
    IDS,
    OBJECTS,
    WIDTH,
    corners,
    count,
    decoded,
    read,
    windows,
    write,
    yolo_file,
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "names: [nut, no]"),
        ("Data.YML", "path: C:\\set\nnames:\n  0: nut\n  1: no\n  7: cog"),
        ("classes.txt", "nut\nno"),
    ],
)
def test_yolo_with_namesakes_and_images_without_labels(tmp_path, name, text):
    for path in ("train/1.png", "train/2.png", "val/1.jpg", "test/1.png"):
        write(tmp_path / "images" / path)
    write(tmp_path / "set" / name, windows(text))
    write(tmp_path / "set/labels/train/1.TXT", windows(yolo_file().replace(".", ",")))
    write(tmp_path / "set/labels/val/1.txt", "0 " + " ".join(map(str, corners(BOXES[0]) / np.tile([WIDTH, HEIGHT], 4))))
    write(tmp_path / "set/labels/val/2.txt", yolo_file())
    scenes, splits, left_out = read(yolo, tmp_path / "set")
    found = {key: scene.truth["objects"] for key, scene in scenes.items()}
    assert (found, splits) == ({"train/1": OBJECTS, "train/2": [], "val/1": OBJECTS[:1]}, ["train", "val"])
    np.testing.assert_array_equal(decoded(scenes["val/1"].instances), IDS == 1)
    assert [count(left_out, words) for words in ("without an image", "folders without labels")] == [1, 1]


def test_yolo_keypoints_and_confidences(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "data.yaml", "names: [nut]\nkpt_shape: [2, 3]")
    write(tmp_path / "a.txt", yolo_file(BOXES[:1]).strip() + " 0.25 0.5 2 0.1 0.1 0 0.93")
    scenes, _, left_out = read(yolo, tmp_path)
    points = {"keypoint_0_x": 12, "keypoint_0_y": 16, "keypoint_1_x": None, "keypoint_1_y": None}
    assert (scenes["a"].truth["objects"], count(left_out, "confidences")) == ([OBJECTS[0] | {"attributes": points}], 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 20 10 8 8", "not shares"),
        ("4 .5 .5 .1 .1", "not one of the classes"),
        ("0 .5 .5", "not a class with"),
        ("0 .5 x .1 .1", "'x' is not a number"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    write(tmp_path / "a.png")
    write(tmp_path / "classes.txt", "nut")
    write(tmp_path / "a.txt", f"\n{line}")
    with pytest.raises(InputError, match=rf"a\.txt, line 2: .*{cause}"):
        read(yolo, tmp_path)
