"""A short `lcm demo` from the wheel and from a git URL, each installed in a new environment outside the checkout.

The new environments borrow this one's dependencies, so that only the project itself is built and installed. The git
URL gives what is committed, and the wheel what is in the working tree.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.record import Record
from benchmarks.work import seconds

ROOT = Path(__file__).parents[2]
SHORT = "--scenes 1000 --perception.steps 30 --structure.relax_steps 10 --structure.joint_steps 10"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="measure the saved cases again")
    record = Record("install", fresh=parser.parse_args().fresh)
    for source in ("wheel", "git URL"):
        record.measure(source, partial(demo, source))


def demo(source: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run = partial(subprocess.run, check=True, cwd=folder, env=environment)
        venv.create(folder / "env")
        python, pip = folder / "env/bin/python", [sys.executable, "-m", "pip", "--quiet"]
        target = f"git+{ROOT.as_uri()}"
        if source == "wheel":
            run([*pip, "wheel", "--no-deps", ROOT])
            target = str(next(folder.glob("*.whl")))
        run([*pip, "--python", python, "install", "--no-deps", target])
        # A folder that is added in this way does not have its own .pth files read, so the checkout stays out.
        (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        run([python, "-c", f"import sys, lcm; assert lcm.__file__.startswith({scratch!r}), lcm.__file__"])
        spent = seconds(partial(run, [folder / "env/bin/lcm", "demo", *SHORT.split()]))
        return {
            "files": sorted(path.name for path in (folder / "runs/demo").iterdir()),
            "status": json.loads((folder / "runs/demo/run.json").read_text())["status"],
            "seconds": round(spent),
        }


if __name__ == "__main__":
    main()
