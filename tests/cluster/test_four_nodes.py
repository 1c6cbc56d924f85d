import json
import subprocess
import sys
from pathlib import Path


def test_workers_trials_and_inference_go_to_the_gpu_nodes_one_to_each(tmp_path):
    script = Path(__file__).with_name("four_nodes.py")
    result = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    places = ["gpu-1 with 1 GPU", "gpu-2 with 1 GPU"]
    expected = {"backend": "nccl", "workers": places, "trials": places, "inference": [[1, 300]]}
    assert json.loads(result.stdout.splitlines()[-1]) == expected
