"""Every `lcm` command in the manual's shell blocks, page by page, and the Python examples that load a run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from cluster.cli import run
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from pipelines import storage

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SHORT = ["--structure.relax_steps=5", "--structure.joint_steps=2", "--structure.search_objects=300"]
SHORTENED = {"train": SHORT, "retrain": SHORT, "tune": [*SHORT, "--trials=2"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(re.sub(r"\[.*?]", "", line), comments=True)[1:] for line in lines if line.startswith("lcm ")]


@pytest.fixture(scope="module")
def demo(ray_session, tmp_path_factory, without_ray_train):
    """A folder with a short run from pixels, and what the manual takes its reader to have.

    Every scene is annotated, so that the graph does not depend on how well so short a run reads the images.
    """
    folder = tmp_path_factory.mktemp("reader")
    for line in (
        f"generate --world tabletop --scenes 1000 --annotate 1 --out {folder}/pictures",
        f"train --data {folder}/pictures --out {folder}/runs/demo --perception.steps 400 --perception.batch_size 16 "
        "--structure.relax_steps 50 --structure.joint_steps 2",
        f"sample {folder}/runs/demo --scenes 1 --labels cube --out {folder}/one",
        f"generate --world tabletop --scenes 300 --no-images --out {folder}/new",
    ):
        with without_ray_train():
            assert run(line.split()) == 0
    shutil.copy(min((folder / "one").glob("*.png"), key=lambda path: len(path.name)), folder / "scene.png")
    rows = (f"{row % 17},{row % 17 + row % 5 / 3}\n" for row in range(400))
    (folder / "objects.csv").write_text("size,shadow\n" + "".join(rows))
    return folder


@pytest.mark.usefixtures("training_in_this_process")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_of_a_page_run(page, demo, lcm, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "reader"))
    if commands(page)[0][0] != "import":
        shutil.copytree("pictures" if page == "outputs.md" else "new", "scenes")
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\w+\.yaml)", block):
            Path(named[1]).write_text(block)
    if page == "retraining.md":  # A rollback needs an earlier version.
        storage.copy("scenes", f"{s3}/scenes")
        assert lcm("retrain", "--data", "scenes", "--out", f"{s3}/registry", *SHORT).status == 0
        monkeypatch.setitem(SHORTENED, "retrain", [*SHORT, "--retrain.force=true", "--retrain.tolerance=99"])
    for words in commands(page):
        status, _, err = lcm(*(word.replace("s3://bucket", s3) for word in words), *SHORTENED.get(words[0], ()))
        assert status == 0, (words, err)
    for block in blocks(page, "python"):
        if "lcm.load" in block:
            exec(block, {})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[path.name], re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_example_of_an_encoder_finds_the_brightest_pixel():
    exec(blocks("architecture.md", "python")[0], defined := {})
    images, none = torch.zeros(1, 4, 6, 3, dtype=torch.uint8), torch.zeros(1, 0)
    images[0, 1, 5] = 255
    scenes = Scenes(torch.tensor([0]), torch.tensor([-1]), none.long(), none[..., None], none, images)
    assert defined["BrightestPixel"](Schema(supervision="none")).encode(scenes).objects.values.tolist() == [[[5, 1]]]
