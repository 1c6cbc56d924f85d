import gzip
import json
import struct

import google_crc32c
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from matplotlib.path import Path as Polygon
from PIL import Image

from lcm.errors import InputError
from pipelines import storage
from pipelines.check import check
from pipelines.data.settings import DataSettings
from pipelines.importers.convert import import_data
from pipelines.importers.segments import region

pytestmark = pytest.mark.usefixtures("ray_session")


@pytest.fixture
def imported(handmade, tmp_path):
    def members(form, source, **options):
        import_data(form, str(source), str(tmp_path / "out"), **options)
        return handmade.unpack(tmp_path / "out")

    return members


@pytest.fixture(scope="module")
def example():
    """tf.train.Example, built by the protobuf library."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, fields in {
        "Bytes": [("value", field.TYPE_BYTES, True)],
        "Floats": [("value", field.TYPE_FLOAT, True)],
        "Feature": [("bytes", ".Bytes", False), ("floats", ".Floats", False)],
        "Entry": [("key", field.TYPE_STRING, False), ("value", ".Feature", False)],
        "Features": [("feature", ".Entry", True)],
        "Example": [("features", ".Features", False)],
    }.items():
        added = file.message_type.add(name=message)
        for number, (name, kind, repeated) in enumerate(fields, 1):
            typed = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            added.field.add(name=name, number=number, label=3 if repeated else 1, **typed)
    return message_factory.GetMessages([file])["Example"]


def tfrecord(example, features):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)

    message = example()
    for name, values in features.items():
        value, flat = message.features.feature.add(key=name).value, np.ravel(values)
        if flat.dtype == np.uint8:
            value.bytes.value.extend(bytes([byte]) for byte in flat.tolist())
        else:
            value.floats.value.extend(flat.tolist())
    return checked(struct.pack("<Q", message.ByteSize())) + checked(message.SerializeToString())


def write(path, content):
    storage.write(str(path), content if isinstance(content, bytes) else json.dumps(content).encode())


@pytest.fixture
def clevr(handmade, tmp_path):
    objects = [{"shape": "cube", "color": "red", "3d_coords": [1, 2, [3]]}]
    scenes = [{"image_filename": f"s{n}.png", "objects": objects * n, "relationships": {"left": []}} for n in range(4)]
    write(tmp_path / "clevr/scenes/val.json", {"scenes": scenes})
    for n in range(4):
        write(tmp_path / f"clevr/images/val/s{n}.png", handmade.image(handmade.pixels(n)))
    return tmp_path / "clevr"


def test_clevr_keeps_every_attribute_and_shows_the_annotated(imported, clevr, handmade):
    members = imported("clevr", clevr / "scenes/val.json", label="color", annotate=0.5)
    item = {"label": "red", "attributes": {"shape": "cube", "3d_coords_0": 1, "3d_coords_1": 2, "3d_coords_2_0": 3}}
    assert members["s1.truth.json"] == {"objects": [item]}
    assert members["s1.json"] == {"objects": [{"label": "red"}]}
    assert members["s2.json"] == {"objects": [item] * 2}
    assert members["s0.json"] == {"objects": []}
    np.testing.assert_array_equal(members["s3.png"], handmade.pixels(3))


def test_the_same_input_gives_the_same_shards_on_disk_and_on_s3(clevr, tmp_path, s3):
    storage.copy(str(clevr), f"{s3}/clevr")
    import_data("clevr", f"{s3}/clevr", f"{s3}/out")
    import_data("clevr", str(clevr), str(tmp_path / "out"))
    assert storage.read(f"{s3}/out/clevr-000000.tar") == (tmp_path / "out/clevr-000000.tar").read_bytes()


def test_a_failed_import_names_the_file_and_leaves_nothing(imported, clevr, tmp_path):
    image = clevr / "images/val/s2.png"
    image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(InputError, match=r"s2\.png: the image is cut short"):
        imported("clevr", clevr)
    assert storage.children(str(tmp_path / "out")) == []
    image.unlink()
    with pytest.raises(InputError, match=r"'s2\.png' is nowhere"):
        imported("clevr", clevr)


def test_clevr_without_images_gives_attributes(imported, clevr):
    storage.remove(str(clevr / "images"))
    assert imported("clevr", clevr, annotate=0)["s1.json"]["objects"][0]["attributes"]["color"] == "red"


def test_coco_with_polygons_runs_crowds_and_an_empty_image(imported, handmade, tmp_path):
    shapes = [{"size": [3, 4], "counts": [4, 1, 7]}, [[1, 0, 4, 0, 4, 2, 1, 2]], {"size": [3, 4], "counts": [0, 12]}]
    annotations = [
        {"image_id": 7, "category_id": 1, "segmentation": shape, "bbox": [1, 2, 3, 4], "iscrowd": at // 2}
        | {"attributes": {"pose": "up"}}
        for at, shape in enumerate(shapes)
    ]
    images = [
        {"id": 7, "file_name": "a.jpg", "height": 3, "width": 4},
        {"id": 8, "file_name": "b.jpg", "height": 2, "width": 5},
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    write(tmp_path / "coco/annotations/instances_val.json", content)
    write(tmp_path / "coco/train/a.jpg", b"another image of the same name")
    for image in images:
        write(
            tmp_path / "coco/val" / image["file_name"],
            handmade.image(handmade.pixels(0, (image["height"], image["width"])), "JPEG"),
        )
    members = imported("coco", tmp_path / "coco")
    assert members["a.json"] == {"objects": [{"label": "cat", "attributes": {"pose": "up"}, "box": [1, 2, 3, 1]}] * 2}
    np.testing.assert_array_equal(members["a.instances.png"], members["a.mask.png"])
    assert members["a.mask.png"].tolist() == [[0, 2, 2, 2], [0, 1, 2, 2], [0, 0, 0, 0]]
    assert members["a.jpg"] == (tmp_path / "coco/val/a.jpg").read_bytes()
    assert members["b.json"] == {"objects": []}


def test_run_lengths_as_text():
    # pycocotools gives this text for these runs.
    runs = [5, 700, 3, 40, 251, 1]
    assert (
        region({"size": [25, 40], "counts": "5le03\\[Oh7iN"}, (25, 40))
        == region({"size": [25, 40], "counts": runs}, (25, 40))
    ).all()


def test_polygons_hold_the_pixels_whose_centres_are_inside():
    generator = np.random.default_rng(0)
    centres = np.stack(np.meshgrid(np.arange(23) + 0.5, np.arange(17) + 0.5), axis=-1).reshape(-1, 2)
    for _ in range(30):
        corners = generator.uniform(-4, 27, (6, 2))
        expected = Polygon(corners).contains_points(centres).reshape(17, 23)
        assert (region([corners.ravel().tolist()], (17, 23)) != expected).mean() < 0.03  # Centres on a side.


@pytest.mark.parametrize("kind", ["clevr", "dsprites"])
def test_tfrecords_in_each_layout(imported, example, handmade, tmp_path, kind):
    size = (240, 320) if kind == "clevr" else (6, 6)
    image = handmade.pixels(0, size) if kind == "clevr" else handmade.pixels(0, size)[..., 0]
    ids = handmade.pixels(1, size)[..., 0] % 3
    planes = (ids == np.arange(4)[:, None, None]) * np.uint8(255)
    features = {"image": image, "visibility": [1.0, 1, 1, 0], "x": [0, 0.25, 0.5, 0], "shape": [0.0, 2, 3, 0]}
    if kind == "clevr":
        features |= {"mask": planes, "color": np.array([0, 5, 6, 0], np.uint8)}
    else:
        features |= {"mask": planes.transpose(1, 2, 0), "orientation": [0.0, 1, 2, 0]}
    write(tmp_path / "a.tfrecords", (gzip.compress if kind == "clevr" else bytes)(tfrecord(example, features)))
    members = imported("tfrecord", tmp_path / "a.tfrecords")
    np.testing.assert_array_equal(members["000000000.png"], image)
    np.testing.assert_array_equal(members["000000000.mask.png"], ids)
    extra = {"color": "6"} if kind == "clevr" else {"orientation": 2}
    assert members["000000000.json"]["objects"][1:] == [{"label": "3", "attributes": {"x": 0.5} | extra}]


def test_objects_room_has_four_surfaces_and_no_factors(imported, example, handmade, tmp_path):
    entities = np.array([0, 1, 2, 3, 4, 6])[handmade.pixels(1, (6, 6))[..., 0] % 6]
    planes = (entities == np.arange(7)[:, None, None]) * np.uint8(255)
    write(tmp_path / "a.tfrecords", tfrecord(example, {"image": handmade.pixels(0, (6, 6)), "mask": planes}))
    members = imported("tfrecord", tmp_path / "a.tfrecords")
    np.testing.assert_array_equal(members["000000000.mask.png"], (entities == 4) + 2 * (entities == 6))
    assert len(members["000000000.truth.json"]["objects"]) == 2


def test_a_damaged_tfrecord_is_refused(imported, example, tmp_path):
    whole = tfrecord(example, {"image": np.zeros(12, np.uint8), "mask": np.zeros(4, np.uint8), "visibility": [1.0]}) * 2
    for data, cause in [
        (whole[:-9], "cut short"),
        (gzip.compress(whole)[:-9], "cut short"),
        (whole[:-9] + b"x" * 9, "checksum"),
    ]:
        write(tmp_path / "a.tfrecords", data)
        with pytest.raises(InputError, match=rf"a\.tfrecords: .*{cause}"):
            imported("tfrecord", tmp_path / "a.tfrecords")


def test_a_folder_keeps_images_of_the_same_name_apart(imported, handmade, tmp_path):
    for n, name in enumerate(["a/0.png", "b/0.png", "b/v1.2.BMP", "b/0.mask.png", "b/._0.png"]):
        write(tmp_path / "in" / name, handmade.image(handmade.pixels(n), name[-3:].upper()))
    write(tmp_path / "in/b/0.truth.json", handmade.record(1))
    members = imported("folder", tmp_path / "in")
    assert sorted(members) == ["a/0.png", "b/0.mask.png", "b/0.png", "b/0.truth.json", "b/v1%2E2.png"]
    np.testing.assert_array_equal(members["b/v1%2E2.png"], handmade.pixels(2))


def test_the_clevr_sample(imported, samples, tmp_path):
    members = imported("clevr", samples / "clevr_scene")
    (scene,) = json.loads((samples / "clevr_scene/CLEVR_scenes.json").read_text())["scenes"]
    for source, found in zip(scene["objects"], members["CLEVR_new_000000.truth.json"]["objects"], strict=True):
        coordinates = {f"{name}_{at}": source[name][at] for name in ("3d_coords", "pixel_coords") for at in range(3)}
        words = {name: source[name] for name in ("color", "size", "material", "rotation")}
        assert found == {"label": source["shape"], "attributes": coordinates | words}
    assert "too small to train on" in check(str(tmp_path / "out"), DataSettings()).text()


def test_the_coco_sample(imported, samples):
    members = imported("coco", samples / "coco")
    content = json.loads((samples / "coco/panoptic_coco_detection_format.json").read_text())
    for image in content["images"]:
        key = image["file_name"].removesuffix(".jpg")
        sources = [item for item in content["annotations"] if item["image_id"] == image["id"] and not item["iscrowd"]]
        for number, (source, found) in enumerate(zip(sources, members[f"{key}.json"]["objects"], strict=True), 1):
            rows, columns = np.nonzero(members[f"{key}.mask.png"] == number)
            measured = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1, len(rows)]
            assert measured == [*source["bbox"], source["area"]]
            assert (found["box"], "attributes" in found) == (source["bbox"], False)


def test_the_tetrominoes_sample(imported, samples, example):
    path = samples / "tetrominoes_mini/tetrominoes_mini.tfrecords"
    members, data, number = imported("tfrecord", path), gzip.decompress(path.read_bytes()), 0
    while data:
        (length,) = struct.unpack_from("<Q", data)
        source = {entry.key: entry.value for entry in example.FromString(data[12 : 12 + length]).features.feature}
        image, mask = (np.frombuffer(b"".join(source[name].bytes.value), np.uint8) for name in ("image", "mask"))
        np.testing.assert_array_equal(members[f"{number:09d}.png"], image.reshape(35, 35, 3))
        np.testing.assert_array_equal(members[f"{number:09d}.mask.png"], mask.reshape(4, 35, 35).argmax(0))
        found = [item["attributes"] for item in members[f"{number:09d}.truth.json"]["objects"]]
        assert [item["x"] for item in found] == source["x"].floats.value[1:]
        assert [item[f"color_{at}"] for item in found for at in range(3)] == source["color"].floats.value[3:]
        data, number = data[16 + length :], number + 1
    assert len(members) == 4 * number > 0


def test_the_kandinsky_sample(imported, samples):
    members = imported("folder", samples / "kandinsky")
    assert len(members) == 305
    for name, pixels in list(members.items())[::30]:
        np.testing.assert_array_equal(pixels, Image.open(samples / "kandinsky" / name))


def test_a_folder_of_another_edition_is_finished_only_if_its_shards_are_the_same(clevr, tmp_path):
    out = tmp_path / "out"
    written = import_data("clevr", str(clevr), str(out))
    manifest = json.loads((out / "lcm-manifest.json").read_text())
    del manifest["recipe"]["edition"]
    manifest["recipe"] |= {"label": None, "scene": None, "decimal": None}
    write(out / "lcm-manifest.json", manifest)
    assert import_data("clevr", str(clevr), str(out)) == written
    write(out / "clevr-000000.tar", older := (out / "clevr-000000.tar").read_bytes().replace(b"red", b"tan"))
    with pytest.raises(InputError, match="read the source differently"):
        import_data("clevr", str(clevr), str(out))
    assert (out / "clevr-000000.tar").read_bytes() == older
