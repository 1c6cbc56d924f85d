"""One small data set with boxes and masks, and how to write it in each format."""

import codecs
import io
import json

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from pipelines.importers.options import Options

HEIGHT, WIDTH = 32, 48
NAMES = ("nut", "no")
BOXES = [[3, 5, 8, 6], [30, 14, 12, 10]]
OBJECTS = [{"label": name, "box": box} for name, box in zip(NAMES, BOXES, strict=True)]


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
