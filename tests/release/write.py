"""Writes `820e006.tar.xz`: what that release stores, with its own answers. Run it with that release on the path.

PYTHONPATH=RELEASE python tests/release/write.py
"""

import contextlib
import csv
import os
import shutil
import socket
import tarfile
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from cluster.session import confine, connect

ARCHIVE = Path(__file__).resolve().with_name("820e006.tar.xz")
SHORT = "--structure.relax_steps 20 --structure.joint_steps 10"
PIXELS = f"--perception.steps 600 --perception.window 16 --perception.resolution 40 --data.image_size 32 {SHORT}"
COMMANDS = {
    "shards": "import table objects.csv --out shards",
    "more": "import table more.csv --out more",
    "pictures": "generate --world tabletop --scenes 8 --seed 1 --annotate 1 --out pictures",
    "run": "train --data shards --out run",
    "searching": "train --data shards --out searching",
    "relaxing": f"train --data shards --out relaxing {SHORT}",
    "joining": f"train --data shards --out joining {SHORT}",
    "sweep": f"tune --data shards --out sweep --trials 2 {SHORT}",
    "registry": f"retrain --data shards --out registry {SHORT}",
    "candidate": f"retrain --data more --out registry {SHORT}",
    "pixels": f"train --data many --out pixels {PIXELS}",
}
STOPS = {"searching": ("search", 3), "relaxing": ("relax", 10), "joining": ("joint", 4), "candidate": ("joint", 4)}
USES = {"run": "shards", "sweep": "shards", "registry": "shards", "pixels": "pictures"}
EDITS = {"run": "scene.json --set 0.size=1.9", "pixels": "scene.png --set 0.x=0.3"}


def write_table(name, scenes):
    """size → mass ← light, size → finish, and an object on another takes its x. A few masses are missing."""
    random = np.random.default_rng(0)
    with open(name, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["scene", "label", "light", "size", "mass", "x", "finish"])
        for scene in range(scenes):
            light, x = random.uniform(-1, 1, 2)
            for _ in range(random.integers(1, 4)):
                size = random.uniform(1, 2)
                x = x + 0.02 * random.normal() if random.random() < 0.5 else random.uniform(-1, 1)
                mass = "" if random.random() < 0.02 else f"{size**3 + light + 0.2 * random.normal():.4f}"
                finish = "matt" if size + 0.1 * random.normal() > 1.5 else "glossy"
                label = random.choice(["box", "ball"])
                writer.writerow([f"s{scene}", label, f"{light:.4f}", f"{size:.4f}", mass, f"{x:.4f}", finish])


def lcm(line, stop=None, out=os.devnull):
    """A command, with training in this process. It is interrupted at the step `stop`, once that has a checkpoint."""
    from cluster.cli import run
    from pipelines.training.worker import fit

    def interrupt(status):
        time.sleep(0.05 if stop and status.task == stop[0] else 0)
        if (status.task, status.done) == stop:
            raise KeyboardInterrupt

    train = patch("pipelines.training.run.launch", lambda job, data, *_: fit(job, data.source(), report=interrupt))
    with train, open(out, "w") as file, contextlib.redirect_stdout(file):
        assert run(line.split() + ["--run.checkpoint_seconds=0.001"] * bool(stop)) == bool(stop), line


def round_weights(run):
    """To bfloat16's precision, which halves the archive."""
    from lcm import load

    model = load(run)
    for weights in model.parameters():
        weights.data.copy_(weights.data.bfloat16())
    Path(run, "model.safetensors").write_bytes(model.to_bytes())


def write_all():
    write_table("objects.csv", 300)
    write_table("more.csv", 330)
    lcm("generate --world tabletop --scenes 1000 --annotate 0.2 --out many")
    for name, line in COMMANDS.items():
        lcm(line, STOPS.get(name))
    round_weights("pixels")
    Path("answers").mkdir()
    Path("scene.json").write_text('{"objects": [{"label": "box", "attributes": {"size": 1.2, "mass": 2, "x": 0}}]}')
    with tarfile.open(next(Path("pictures").glob("*.tar"))) as shard:
        Path("scene.png").write_bytes(
            shard.extractfile(min(n for n in shard.getnames() if n.count(".") == 1 and n.endswith(".png"))).read()
        )
    for run, data in USES.items():
        lcm(f"infer {run} --data {data} --out answers/{run}")
        lcm(f"evaluate {run} --data {data} --json", out=f"answers/{run}.metrics.json")
        lcm(f"sample {run} --scenes 4", out=f"answers/{run}.sample.jsonl")
    for run, words in EDITS.items():
        lcm(f"edit {run} {words}", out=f"answers/{run}.edit.jsonl")
    lcm("settings", out="answers/settings.txt")
    for bulky in ("many", "pixels/checkpoints", "pixels/tensorboard"):
        shutil.rmtree(bulky)
    for bulky in (*Path().rglob("report.html"), *Path().rglob("graph.png"), Path("pixels/exhibits.json")):
        bulky.unlink()


def without_paths(folder):
    """As if all had been written in /data, on a machine called host."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for file in Path().rglob("*.json"):
        file.write_bytes(file.read_bytes().replace(folder.encode(), b"/data"))
    lock = Path("registry/lock.json")
    lock.write_text(lock.read_text().replace(socket.gethostname(), "host"))
    for file in Path("answers").rglob("*.parquet"):
        table = pq.read_table(file)
        shards = pa.array([shard.replace(folder, "/data") for shard in table["shard"].to_pylist()])
        pq.write_table(table.set_column(0, "shard", shards), file, compression="zstd")


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    confine()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with connect("local"):
            write_all()
        without_paths(folder)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=anonymous)
