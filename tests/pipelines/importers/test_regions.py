"""The importers of boxes and masks, on one small data set written in each format."""

import codecs
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as rle

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import coco, folder, voc, yolo
from pipelines.importers.options import Options

HEIGHT, WIDTH = 32, 48
NAMES = ("nut", "no")
BOXES = [[3, 5, 8, 6], [30, 14, 12, 10]]
OBJECTS = [{"label": name, "box": box} for name, box in zip(NAMES, BOXES, strict=True)]
PUBLIC = Path(__file__).resolve().parents[4] / "shared" / "public"


def ids_of(boxes, size=(HEIGHT, WIDTH)):
    ids = np.zeros(size, np.uint8)
    for number, (x, y, width, height) in enumerate(boxes, 1):
        ids[y : y + height, x : x + width] = number
    return ids


IDS = ids_of(BOXES)
PIXELS = np.array([[30, 30, 30], [240, 40, 40], [40, 40, 240]], np.uint8)[IDS]


def write(path, content=PIXELS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray | Image.Image):
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, **options)
    else:
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def read(importer, source, **options):
    """The scenes by key, the split of each shard, and what was left out."""
    conversion = importer.convert(str(source), Options.of({name: str(value) for name, value in options.items()}))
    jobs = list(conversion.jobs)
    scenes = {sample.key: sample for _, job, *_ in jobs for sample in job()}
    assert len(scenes) == conversion.scenes
    return scenes, [split for _, _, *named in jobs for split in named], conversion.left_out


def count(left_out, words):
    return sum(number for what, number in left_out.items() if words in what)


def decoded(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def corners(box):
    x, y, width, height = box
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def runs(inside):
    return {"size": list(inside.shape), "counts": rle.encode(np.asfortranarray(inside, np.uint8))["counts"].decode()}


def coco_file(annotations=None, name="a.png", size=(HEIGHT, WIDTH), boxes=BOXES):
    annotations = annotations or [{"segmentation": [corners(box)]} for box in boxes]
    return {
        "images": [{"id": 1, "file_name": name, "height": size[0], "width": size[1]}],
        "annotations": [
            {"id": at, "image_id": 1, "category_id": at % 2, "bbox": boxes[at % 2], "area": 9, "iscrowd": 0} | more
            for at, more in enumerate(annotations)
        ],
        "categories": [{"id": at, "name": name} for at, name in enumerate(NAMES)],
    }


def voc_file(boxes=BOXES, extra="", size=(HEIGHT, WIDTH)):
    objects = "".join(
        f"<object>\n<name>{NAMES[at % 2]}</name>{extra}<pose>Left</pose>"
        "<truncated>0</truncated><difficult>1</difficult>"
        f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox>\n</object>"
        for at, (x, y, w, h) in enumerate(boxes)
    )
    head = f"<filename>old.jpg</filename><size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f'<?xml version="1.0"?>\n<annotation>{head}{objects}</annotation>\n'


def yolo_file(boxes=BOXES, size=(HEIGHT, WIDTH)):
    rows = (np.array([x + w / 2, y + h / 2, w, h]) / np.tile(size[::-1], 2) for x, y, w, h in boxes)
    return "".join(f"{at} {' '.join(map(str, row))}\n" for at, row in enumerate(rows))


def windows(text):
    return codecs.BOM_UTF8 + f"\n{text}\n\n".replace("\n", "\r\n").encode()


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


def test_voc_with_split_lists_masks_and_an_unannotated_image(tmp_path):
    for name in ("a", "b", "c"):
        write(tmp_path / f"JPEGImages/{name}.JPG", format="JPEG")
    write(tmp_path / "Annotations/a.xml", voc_file(extra="<ripe>0.5</ripe><part><name>top</name></part>"))
    write(tmp_path / "Annotations/b.XML", windows(voc_file(size=(0, 0)).replace("nut", " Nut")))
    for name, text in {"train": "a\n", "val": windows("b"), "trainval": "a\nb\n", "nut_val": "a -1\n"}.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    write(tmp_path / "SegmentationObject/b.png", np.where(np.arange(WIDTH) == 0, 255, IDS).astype(np.uint8))
    scenes, splits, left_out = read(voc, tmp_path)
    assert splits == ["train", "val"]
    assert scenes["a"].truth["objects"] == [item | {"attributes": {"ripe": 0.5}} for item in OBJECTS]
    assert scenes["b"].truth["objects"] == OBJECTS
    np.testing.assert_array_equal(decoded(scenes["b"].instances), IDS)
    assert [count(left_out, words) for words in ("without an XML", "parts", "bookkeeping")] == [1, 2, 12]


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


def test_boxes_are_clipped_and_those_off_the_image_are_counted(tmp_path):
    write(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc_file([[-1, 20.5, 10.25, 30], [50, 0, 5, 5]]).replace("9.25", "9,25"))
    scenes, _, left_out = read(voc, tmp_path)
    assert scenes["a"].truth["objects"] == [{"label": "nut", "box": [0, 20.5, 9.25, 11.5]}]
    assert count(left_out, "off the image") == 1


@pytest.mark.parametrize("entity", ['"text"', 'SYSTEM "other.txt"'])
def test_xml_entities_are_not_expanded(tmp_path, entity):
    write(tmp_path / "a.png")
    write(tmp_path / "other.txt", "text")
    declared = f"<!DOCTYPE annotation [<!ENTITY e {entity}>]><annotation>"
    write(tmp_path / "a.xml", voc_file().replace("<annotation>", declared).replace("nut", "&e;"))
    with pytest.raises(InputError, match=r"a\.xml: the XML declares entities"):
        read(voc, tmp_path)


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
