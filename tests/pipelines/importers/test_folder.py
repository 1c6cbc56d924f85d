"""Importing folders of images, with masks or metadata beside them."""

import json

import numpy as np
import pytest
from PIL import Image

from lcm.errors import InputError
from pipelines.importers import folder
from tests.pipelines.importers.annotated_set import (
    BOXES,
    HEIGHT,
    IDS,
    NAMES,
    OBJECTS,
    PIXELS,
    WIDTH,
    coco_file,
    count,
    decoded,
    read,
    voc_file,
    windows,
    write,
    yolo_file,
)


def smoothed(ids):
    blurred = Image.fromarray((ids > 0) * np.uint8(255)).resize((WIDTH * 5, HEIGHT * 5), Image.Resampling.BILINEAR)
    return np.asarray(blurred)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("a.png", IDS),
        ("A_mask.PNG", IDS.astype(np.uint16) * 1000),
        ("a.png", (IDS > 0) * np.uint8(255)),
        ("a.jpg", (IDS > 0) * np.uint8(255)),
        ("a.png", smoothed(IDS)),
        ("a.bmp", np.array([[255, 255, 255], [200, 0, 0], [0, 0, 200]], np.uint8)[IDS]),
    ],
)
def test_masks_as_ids_colours_or_black_and_white(tmp_path, name, mask):
    for path in ("images/x/a.png", "images/y/a.png"):
        write(tmp_path / path)
    write(tmp_path / "drawn/x" / name, mask)
    write(tmp_path / "drawn/x/stray.png", mask)
    scenes, _, left_out = read(folder, tmp_path / "images", masks=tmp_path / "drawn")
    assert scenes["x/a"].truth == {"objects": [{"box": box} for box in BOXES]}
    np.testing.assert_array_equal(decoded(scenes["x/a"].instances), IDS)
    assert (scenes["y/a"].instances, count(left_out, "masks without an image")) == (None, 1)


def test_ids_that_jpeg_has_mixed_are_refused(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "a_mask.jpg", PIXELS)
    with pytest.raises(InputError, match=r"a_mask\.jpg: smoothing or JPEG"):
        read(folder, tmp_path)


def test_a_kubric_clip_gives_its_frames_and_not_its_maps(tmp_path):
    for frame in range(2):
        write(tmp_path / f"clip/rgba_{frame:05d}.png")
        write(tmp_path / f"clip/segmentation_{frame:05d}.png", IDS * (frame < IDS))
        write(tmp_path / f"clip/forward_flow_{frame:05d}.png")
    instances = [{"shape": "cube", "mass": 2, "positions": [[0, 1]]}, {"shape": "ball", "mass": 3}]
    write(tmp_path / "clip/metadata.json", {"instances": instances})
    scenes, _, left_out = read(folder, tmp_path)
    ball = {"label": "ball", "attributes": {"mass": 3}, "track": 2, "box": BOXES[1]}
    assert (len(scenes), count(left_out, "maps")) == (2, 2)
    assert scenes["rgba_00001"].truth == {"objects": [ball], "group": "clip", "time": 1}


def test_folders_of_classes_named_like_maps_stay_scenes(tmp_path):
    for name in ("mask/1.png", "no_mask/1.png", "normal/1.png", "broken/1.png"):
        write(tmp_path / name)
    assert len(read(folder, tmp_path)[0]) == 4


def test_scene_files_keep_their_boxes_and_count_other_fields(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "a.instances.png", IDS)
    write(tmp_path / "a.JSON", {"objects": [item | {"colour": "red"} for item in OBJECTS], "group": "g"})
    write(tmp_path / "b.png")
    write(tmp_path / "b.json", {"shapes": []})
    scenes, _, left_out = read(folder, tmp_path)
    assert ([item["box"] for item in scenes["a"].record["objects"]], scenes["a"].record["group"]) == (BOXES, "g")
    np.testing.assert_array_equal(decoded(scenes["a"].instances), IDS)
    assert (len(scenes), count(left_out, "'colour'"), count(left_out, "*.json")) == (2, 2, 1)


@pytest.mark.parametrize(
    ("form", "name", "text"),
    [("voc", "a.xml", voc_file()), ("yolo", "labels/a.txt", windows(yolo_file())), ("coco", "a.json", coco_file())],
)
def test_a_folder_in_another_format_names_its_importer(tmp_path, form, name, text):
    write(tmp_path / "a.png")
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=f"lcm import {form}"):
        read(folder, tmp_path)
    assert list(read(folder, tmp_path / "**/*.png")[0]) == ["a"]


@pytest.mark.parametrize("name", ["metadata.jsonl", "Metadata.CSV"])
def test_an_image_folder_with_metadata(tmp_path, name):
    objects = {"bbox": BOXES, "category": list(NAMES), "area": [1, 2], "id": [8, 9]}
    row = {"file_name": "sub\\a.png", "objects": objects, "light": "0,5", "image_id": 3, "caption": "two things"}
    text = (
        json.dumps(row) if name.endswith("l") else ",".join(row) + "\n" + ",".join(f'"{each}"' for each in row.values())
    )
    for split in ("train", "validation"):
        write(tmp_path / split / name, windows(text))
        write(tmp_path / split / "sub/a.png")
    write(tmp_path / "train/unlisted.png")
    scenes, splits, left_out = read(folder, tmp_path)
    assert (splits, count(left_out, "no metadata file lists")) == (["train", "validation"], 1)
    assert scenes["validation/sub/a"].truth == {"objects": OBJECTS, "scene": {"light": 0.5}}


@pytest.mark.parametrize("form", ["xyxy", "cxcywh"])
def test_boxes_of_another_form_are_asked_for(tmp_path, form):
    write(tmp_path / "a.png")
    shares = [list(map(float, line.split()[1:])) for line in yolo_file().splitlines()]
    boxes = [[x, y, x + w, y + h] for x, y, w, h in BOXES] if form == "xyxy" else shares
    write(tmp_path / "metadata.jsonl", {"file_name": "a.png", "objects": {"bbox": boxes, "label": NAMES}})
    with pytest.raises(InputError, match="give --boxes"):
        read(folder, tmp_path)
    assert read(folder, tmp_path, boxes=form)[0]["a"].truth == {"objects": OBJECTS}
