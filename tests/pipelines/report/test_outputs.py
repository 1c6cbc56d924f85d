"""Inference, evaluation and the report, on a run whose names are as awkward as users' can be."""

import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cluster.summaries import describe_metrics
from lcm import fit as fit_frame
from lcm import load
from lcm.errors import InputError
from lcm.graph import Edge, Evidence, Graph
from lcm.metrics import Tally, score
from lcm.worlds.tabletop import Tabletop
from pipelines import evaluate as evaluation
from pipelines import storage
from pipelines.compose import edit, sample
from pipelines.data.mapping import read_batches
from pipelines.data.prepared import prepare
from pipelines.evaluate import evaluate, tally_models
from pipelines.infer import infer
from pipelines.report import figures
from pipelines.report.graph_figure import captions, graph_png
from pipelines.report.graphml import to_graphml
from pipelines.report.results import write_results
from pipelines.report.run_page import write_report
from pipelines.settings import Settings, override
from pipelines.shards.listing import list_shards
from pipelines.shards.tar import pack
from pipelines.training.folder import RunFolder
from pipelines.training.worker import Job, fit

MARKUP, MATHS, WORD = '<script>"&', r"$\nope$ 色", "kind\x01"
DATA = Settings().data


def scene(generator):
    """In half of the scenes of two objects or more, the second stands on the first."""
    count = generator.integers(0, 4)
    size, place = generator.uniform(0, 1, (2, count))
    stacked = count > 1 and generator.random() < 0.5
    if stacked:
        place[1] = 2 + place[0] + generator.normal(0, 0.03)
    objects = [
        {"label": MARKUP, "attributes": {MARKUP: s, MATHS: p, WORD: generator.choice(["<b>", "plain"])}}
        for s, p in zip(size.tolist(), place.tolist(), strict=True)
    ]
    relations = [{"subject": 1, "predicate": MARKUP, "object": 0}] if stacked else []
    return {"objects": objects, "scene": {"light": generator.random()}, "relations": relations}


def train(folder, **changes):
    settings = override(Settings(), {"structure.relax_steps": 5, "structure.joint_steps": 5} | changes)
    data, run = prepare(list_shards(str(folder / "data")), settings.data), RunFolder(str(folder / "run"))
    run.claim(settings, data)
    fit(Job(settings, data.schema, run.url), data.source())
    write_results(run.url, load(run.url), data.shards, settings.data)
    run.finish()
    return folder


def encoded(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.fixture(scope="module")
def truths():
    generator = np.random.default_rng(0)
    return {f"<i>{index}": scene(generator) for index in range(1500)}


@pytest.fixture(scope="module")
def trained(ray_session, tmp_path_factory, truths):
    folder = tmp_path_factory.mktemp("outputs")
    members = [
        (f"{key}.{ending}", json.dumps({name: truth[name] for name in names}).encode())
        for key, truth in truths.items()
        for ending, names in (("json", ("objects", "scene")), ("truth.json", truth))
    ]
    storage.write(str(folder / "data/a.tar"), pack(members[:1000]))
    storage.write(str(folder / "data/b.tar"), pack(members[1000:]))
    edge = Edge(cause=MATHS, effect=MATHS, scope="relation", predicate=MARKUP)
    graph = Graph(attributes=[MARKUP, MATHS, WORD], scene_attributes=["light"], edges=[edge])
    (folder / "data/graph.json").write_text(graph.model_dump_json())
    return train(folder)


@pytest.fixture(scope="module")
def pictured(ray_session, tmp_path_factory):
    """A run from pixels, on images that are not square and are larger than the model sees them."""
    folder, generator, members = tmp_path_factory.mktemp("pictured"), np.random.default_rng(0), []
    for index in range(200):
        drawn = Tabletop(0).draw(generator, "train")
        record = json.dumps(drawn.truth).encode()
        members += [(f"{index}.png", encoded(drawn.image[16:])), (f"{index}.mask.png", encoded(drawn.mask[16:]))]
        members += [(f"{index}.json", record), (f"{index}.truth.json", record)]
    storage.write(str(folder / "data/a.tar"), pack(members))
    return train(folder, **{"perception.steps": 5, "data.image_size": 32, "structure.paradigm": "IF"})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_infer_writes_every_scene_as_it_was_given_with_the_models_relations(trained, truths, tmp_path):
    run, data, out = str(trained / "run"), str(trained / "data"), str(tmp_path / "out")
    assert infer(run, data, out, DATA).scenes == len(truths)
    rows, model = pq.read_table(out).to_pylist(), load(run)
    assert [row["key"] for row in rows] == list(truths)
    for row in rows:
        truth = truths[row["key"]]
        assert (row["objects"], row["scene"], row["mask"]) == (truth["objects"], truth["scene"], None)
    batch = next(read_batches(list_shards(data), model.schema, DATA))
    triples = model.infer(batch.scenes).triples
    written = [
        (n, r["subject"], r["object"]) for n, row in enumerate(rows[: len(batch.keys)]) for r in row["relations"]
    ]
    assert written == list(zip(triples.scene.tolist(), triples.subject.tolist(), triples.object.tolist(), strict=True))
    assert len(written) > 20

    with pytest.raises(InputError, match="other data"):
        infer(run, f"{data}/a.tar", out, DATA)
    with pytest.raises(InputError, match="not empty"):
        infer(run, data, data, DATA)


def test_a_failed_inference_leaves_no_table(trained, tmp_path):
    data = shutil.copytree(trained / "data", tmp_path / "data")
    (data / "b.tar").write_bytes((data / "b.tar").read_bytes()[:5120])
    with pytest.raises(InputError, match=r"b\.tar"):
        infer(str(trained / "run"), str(data), str(tmp_path / "out"), DATA)
    assert not list((tmp_path / "out").glob("*.parquet"))


def test_from_pixels_masks_have_the_inputs_size_on_s3_too(pictured, s3):
    infer(str(pictured / "run"), str(pictured / "data"), f"{s3}/out", DATA)
    filesystem, path = storage.arrow_filesystem(f"{s3}/out")
    rows = pq.read_table(path, filesystem=filesystem).to_pylist()
    assert len(rows) == 200
    for row in rows:
        mask = np.array(Image.open(io.BytesIO(row["mask"])))
        assert mask.shape == (48, 64)
        assert mask.max() <= len(row["objects"])


def test_few_images_are_inferred_without_tasks_to_the_same_table(pictured, tmp_path, monkeypatch):
    run, data = str(pictured / "run"), str(pictured / "data")
    infer(run, data, str(tmp_path / "tasks"), DATA)
    monkeypatch.setattr("pipelines.data.decoding._SLIGHT_PICTURED_BYTES", 2**23)
    monkeypatch.setattr("pipelines.data.mapping._on_actors", None)
    infer(run, data, str(tmp_path / "here"), DATA)
    assert pq.read_table(tmp_path / "here") == pq.read_table(tmp_path / "tasks")


def test_evaluate_scores_every_scene_and_a_run_its_held_out_ones(trained, truths):
    scores = evaluate(str(trained / "run"), str(trained / "data"), DATA)
    assert scores["scenes"] == len(truths)
    assert scores["f1_per_scene"] > 0.9
    assert scores["shd"] == 0
    assert not [name for name in scores if name == "mcc" or "correlation" in name]
    held_out = json.loads((trained / "run/metrics.json").read_text())
    assert set(scores) == set(held_out) - {"format"}
    assert 40 < held_out["scenes"] < 120


def test_tasks_tally_what_one_process_does(pictured, monkeypatch):
    arguments = [load(pictured / "run")], list_shards(str(pictured / "data")), DATA, "validation"
    (here,) = tally_models(*arguments)
    monkeypatch.setattr(evaluation, "SMALL_BYTES", 0)
    (there,) = tally_models(*arguments)
    assert here.scenes == there.scenes == here.fg_ari.count > 0
    assert (here.fg_ari.value, here.mse.value) == pytest.approx((there.fg_ari.value, there.mse.value))


def test_the_report_is_offline_and_keeps_text_as_text(trained):
    page = Page(trained / "run/report.html")
    assert not page.tags & {"script", "i", "link"}
    assert MARKUP in page.text
    assert all(source.startswith("data:image/") for source in page.sources)
    drawings = [ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in page.sources if "svg" in s[:20]]
    assert len(drawings) == 4
    assert {MARKUP, MATHS, r"kind\x01"} <= set(drawings[0].itertext())
    assert Image.open(trained / "run/graph.png").width > 300


def test_the_report_is_rewritten_without_the_data_and_says_what_is_in_doubt(pictured, tmp_path):
    run = shutil.copytree(pictured / "run", tmp_path / "run")
    graph = load(run).graph
    evidence = Evidence(gain=123, threshold=7.5, direction=0.25)
    edge = Edge(
        cause=graph.attributes[0], effect=graph.attributes[1], scope="object", oriented=False, evidence=evidence
    )
    (run / "graph.json").write_text(
        graph.model_copy(update={"edges": [edge], "withheld": "<No> slots"}).model_dump_json()
    )
    hidden = (pictured / "data").rename(tmp_path / "hidden")
    try:
        write_report(str(run))
    finally:
        hidden.rename(pictured / "data")
    page = Page(run / "report.html")
    assert re.search(r"123\s+7\.5\s+0\.25\s+direction undecided", page.text)
    assert "<No> slots" in page.text
    assert "Reconstruction" in page.text
    assert sum(source.startswith("data:image/png") for source in page.sources) >= 5


def test_samples_are_composed_to_order_and_follow_their_seed(trained):
    order = f"{MARKUP} r0 {MARKUP}"
    lines = list(sample(str(trained / "run"), 30, order=order))
    assert lines == list(sample(str(trained / "run"), 30, order=order))
    assert len(set(lines)) == 30
    records = [json.loads(line) for line in lines]
    subject, parent = np.transpose([[item["attributes"][MATHS] for item in each["objects"]] for each in records])
    assert np.median(abs(subject - parent - 2)) < 0.05
    assert all(
        each["relations"] == [{"subject": 0, "predicate": "r0", "object": 1, "probability": 1}] for each in records
    )


def test_an_edit_of_a_json_file_reaches_the_descendants_only(trained, truths, tmp_path):
    truth = next(truth for truth in truths.values() if truth["relations"] and len(truth["objects"]) == 3)
    (tmp_path / "scene.JSON").write_text(json.dumps(truth))
    before = [item["attributes"][MATHS] for item in truth["objects"]]

    def places(*changes, **options):
        (line,) = edit(str(trained / "run"), str(tmp_path / "scene.JSON"), changes, **options)
        return [item["attributes"][MATHS] for item in json.loads(line)["objects"]]

    move = ("set", f"0.{MATHS}=0.5")
    assert places() == before
    assert places(move) == [pytest.approx(0.5), pytest.approx(before[1] + 0.5 - before[0], abs=0.05), before[2]]
    assert places(move, propagate=False)[1:] == before[1:]
    assert places(("remove", "2"), ("add", MARKUP), ("reparent", "3 r0 0"))[2] == pytest.approx(before[0] + 2, abs=0.1)
    for change, message in [(("set", "size"), "write it like"), (("remove", "7"), "no object 7")]:
        with pytest.raises(InputError, match=message):
            places(change)


def test_a_sampled_image_can_be_edited(pictured, trained, tmp_path):
    run, image = str(pictured / "run"), str(tmp_path / "drawn/000001.png")
    list(sample(run, 2, labels="cube, torus", out=str(tmp_path / "drawn")))
    list(edit(run, image, [("add", "cube")], out=str(tmp_path / "edited")))
    before, after = (json.loads((tmp_path / f"edited/{name}.json").read_text()) for name in ("before", "after"))
    assert len(after["objects"]) == len(before["objects"]) + 1
    assert Image.open(tmp_path / "edited/after.png").size == (32, 24)
    with pytest.raises(InputError, match="not an empty folder"):
        list(sample(run, out=str(tmp_path / "drawn")))
    with pytest.raises(InputError, match=r"000001\.png: the model was trained on attributes"):
        list(edit(str(trained / "run"), image, []))


def test_graphml_holds_parallel_edges_and_their_evidence():
    edges = [
        Edge(cause=MARKUP, effect="x", scope="object", oriented=False, evidence=Evidence(gain=9, threshold=2)),
        Edge(cause=MARKUP, effect="x", scope="relation", predicate="r0", strength=0.5),
        Edge(cause="x", effect=WORD, scope="scene"),
    ]
    graph = Graph(attributes=[MARKUP, "x", WORD], scene_attributes=["x"], edges=edges)
    network = nx.read_graphml(io.BytesIO(to_graphml(graph)))
    first, second = network[MARKUP]["x"].values()
    assert (first["oriented"], first["gain"], second["predicate"], second["strength"]) == (False, 9, "r0", 0.5)
    assert network.has_edge("scene:x", r"kind\x01")


def test_names_that_no_font_has_can_be_told_apart():
    def drawn(name):
        with figures.style():
            return graph_png(Graph(attributes=[name, "x"]))

    assert len({drawn(name) for name in ("重量", "颜色", "\U00031350", "\U00031351")}) == 4
    alike = [f"{'a' * 20}{middle}{'b' * 20}" for middle in "xy"]
    assert len(set(captions(alike, 20).values())) == 2


def test_escape_codes_reach_no_terminal(lcm, tmp_path):
    label = "\x1b[31mred\x9b"
    frame = pa.table({"label": [label] * 100, f"{label}size": np.random.default_rng(0).random(100)})
    fit_frame(frame, settings={"structure.relax_steps": 0, "structure.joint_steps": 0}).save(tmp_path)
    for words in ([], ["--labels", "other"], ["--order", "a on b"]):
        _, out, err = lcm("sample", tmp_path, *words)
        assert "[31mred" in out + err
        assert (out + err).replace("\n", "").isprintable()


def test_the_f1_of_a_scope_without_edges_is_not_shown():
    graph = Graph(attributes=["a", "b"], edges=[Edge(cause="a", effect="b", scope="object")])
    shown = describe_metrics(score(Tally(), graph, graph.model_copy(update={"edges": []})))
    assert [line.split()[0] for line in shown.splitlines()] == ["f1_object", "shd"]
