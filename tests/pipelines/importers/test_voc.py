"""The Pascal VOC importer."""

import numpy as np
import pytest

from lcm.errors import InputError
from pipelines.importers import voc
from tests.pipelines.importers.annotated_set import IDS, OBJECTS, WIDTH, count, decoded, read, voc_file, windows, write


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
