"""`make bench`: the product beside its peers. A case that is saved is not measured again, so a run can be resumed."""

import argparse
import os
import subprocess
import sys

QUICK = (
    "step.run steps terms-10x16",
    "graphs.run random:1",
    "graphs.peers --worlds 1",
    "ingest.run --only png/local",
)
FULL = (
    *("commands.run", "step.run", "ingest.run", "graphs.run", "graphs.peers"),
    *("dirty.run", "graphs.growth", "graphs.ablation", "perception.run", "regions.run", "sweeps.run", "install.run"),
    *("wild.run", "wild.peers", "retraining.run", "regimes.run"),
)
AS_ROOT = ("hosts.run", "failures.run")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["quick", "full"], help="`quick` saves under runs/benchmarks, not for the docs")
    if quick := parser.parse_args().size == "quick":
        os.environ.setdefault("LCM_BENCHMARK_RESULTS", "runs/benchmarks")
    for line in QUICK if quick else FULL + (AS_ROOT if os.geteuid() == 0 else ()):
        print(f"== python -m benchmarks.{line}", flush=True)
        subprocess.run([sys.executable, "-m", *f"benchmarks.{line}".split()], check=True)
