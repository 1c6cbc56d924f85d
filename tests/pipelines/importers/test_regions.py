"""What holds for all importers of boxes and masks."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import coco, folder, voc, yolo
from tests.pipelines.importers.annotated_set import (
    BOXES,
    IDS,
    NAMES,
    OBJECTS,
    PIXELS,
    coco_file,
    corners,
    decoded,
    read,
    runs,
    voc_file,
    write,
    yolo_file,
)

PUBLIC = Path(__file__).resolve().parents[4] / "shared" / "public"


def test_annotate_thins_boxes_and_given_masks_and_splits_name_their_shards(lcm, handmade, tmp_path):
    for split in ("train", "val"):
        crowd = {"iscrowd": 1, "segmentation": runs(IDS == 0)}
        content = coco_file([*({"segmentation": [corners(box)]} for box in BOXES), crowd])
        write(tmp_path / f"in/annotations/instances_{split}.json", content)
        write(tmp_path / f"in/annotations/person_keypoints_{split}.json", coco_file([{}]))
        write(tmp_path / f"in/{split}/a.png")
    status, out, _ = lcm("import", "coco", tmp_path / "in", "--annotate", 0.5, "--out", tmp_path / "out")
    assert (status, "2 crowd regions" in out, "2 annotation files of other tasks" in out) == (0, True, True)
    assert sorted(path.name for path in tmp_path.glob("out/*.tar")) == ["coco-train-000000.tar", "coco-val-000001.tar"]
    members = handmade.unpack(tmp_path / "out")
    assert members["train/a.json"] == members["val/a.truth.json"] == {"objects": OBJECTS}
    assert members["val/a.json"] == {"objects": [{"label": name} for name in NAMES]}
    assert "val/a.instances.png" not in members
    for name in ("train/a.instances.png", "train/a.mask.png", "val/a.mask.png"):
        np.testing.assert_array_equal(members[name], IDS)
    assert list(read(coco, tmp_path / "in", split="VAL")[0]) == ["a"]
    with pytest.raises(InputError, match="has train, val"):
        read(coco, tmp_path / "in", split="test")


def tagged(pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(pixels)
    image.info["exif"] = exif.tobytes()
    return image


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn", ["stored", "upright"])
@pytest.mark.parametrize("form", ["coco.jpg", "runs.png", "voc.webp", "yolo.tif", "masks.jpg"])
def test_regions_lie_on_their_objects_whichever_way_they_were_drawn(tmp_path, orientation, drawn, form):
    """The stated size is always the stored one, so it tells nothing. Pillow's turn is the oracle."""
    kind, ending = form.split(".")
    image = tagged(PIXELS, orientation)
    write(tmp_path / f"in/a.{ending}", image, exif=image.info["exif"])
    upright = np.asarray(ImageOps.exif_transpose(tagged(IDS, orientation)))

    def boxes(ids):
        spans = (np.argwhere(ids == number)[:, ::-1] for number in (1, 2))
        return [[*span.min(0).tolist(), *(np.ptp(span, axis=0) + 1).tolist()] for span in spans]

    ids = IDS if drawn == "stored" else upright
    masks = [{"segmentation": runs(ids == number)} for number in (1, 2)]
    importer, name, content = {
        "coco": (coco, "a.json", coco_file(None, "a.jpg", boxes=boxes(ids))),
        "runs": (coco, "a.json", coco_file(masks, boxes=boxes(ids))),
        "voc": (voc, "a.xml", voc_file(boxes(ids))),
        "yolo": (yolo, "a.txt", yolo_file(boxes(ids), ids.shape)),
        "masks": (folder, "a_mask.png", ids),
    }[kind]
    write(tmp_path / "in" / name, content)
    scene = read(importer, tmp_path / "in")[0]["a"]
    assert [item["box"] for item in scene.truth["objects"]] == boxes(upright)
    if kind not in ("voc", "yolo"):
        np.testing.assert_array_equal(decoded(scene.instances), upright)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(scene.image))))
    assert shown[upright == 1][:, 0].mean() > 150


def test_a_turn_that_nothing_decides_is_asked_for(tmp_path):
    image = tagged(np.zeros_like(PIXELS), 3)
    write(tmp_path / "a.jpg", image, exif=image.info["exif"])
    write(tmp_path / "a.xml", voc_file())
    with pytest.raises(InputError, match="--frame stored or --frame upright"):
        read(voc, tmp_path)
    assert read(voc, tmp_path, frame="stored")[0]["a"].truth["objects"][0]["box"] == [37, 21, 8, 6]


def test_a_data_set_on_s3_gives_the_scenes_that_it_does_on_disk(tmp_path, s3):
    write(tmp_path / "images/val/a.jpg")
    write(tmp_path / "set/labels/val/a.txt", yolo_file())
    write(tmp_path / "set/data.yaml", "path: .\nnames: [nut, no]")
    write(tmp_path / "set/Annotations/a.xml", voc_file())
    storage.copy(str(tmp_path), s3)
    for importer in (yolo, voc):
        scenes = read(importer, f"{s3}/set")[0]
        assert scenes == read(importer, tmp_path / "set")[0]
        assert scenes["a"].truth == {"objects": OBJECTS}


@pytest.mark.parametrize("importer", [voc, yolo])
def test_frames_of_many_clips_keep_their_own_annotations(tmp_path, importer):
    for clip in range(12):
        write(tmp_path / f"images/{clip}/1.png")
        write(tmp_path / f"masks/{clip}/1.png", IDS)
        name, text = ("1.xml", voc_file) if importer is voc else ("1.txt", yolo_file)
        write(tmp_path / f"labels/{clip}/{name}", text([[clip, 1, 2, 3]]))
    scenes = read(importer, tmp_path)[0]
    assert {key: scene.truth["objects"][0]["box"][0] for key, scene in scenes.items()} == {
        f"{at}/1": at for at in range(12)
    }


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data sets are absent")
def test_two_formats_of_the_same_photographs_agree():
    panoptic = read(coco, PUBLIC / "coco/panoptic", split="val2017")[0]
    polygons = read(yolo, PUBLIC / "coco/yolo_polygons", split="val2017")[0]
    pairs = [[decoded(scenes[key].instances) > 0 for scenes in (panoptic, polygons)] for key in panoptic]
    assert sum((first & second).sum() for first, second in pairs) > 0.9 * sum(
        (first | second).sum() for first, second in pairs
    )
    scenes, splits, _ = read(voc, PUBLIC / "bccd")
    assert (len(scenes), splits) == (364, ["test", "train", "val"])
    assert sum(len(scene.truth["objects"]) for scene in scenes.values()) == 4888
