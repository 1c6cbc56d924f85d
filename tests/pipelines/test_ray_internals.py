"""What the uses of Ray's private parts rely on. `init_offline` is tested in test_offline.py, and the
controller's handle in test_launch.py."""

import ast
from pathlib import Path

from ray.data._internal.execution.resource_manager import ResourceManager
from ray.train import RunConfig
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from pipelines import ray_internals

ROOT = Path(__file__).parents[2]


def test_no_other_module_imports_a_private_part_of_ray():
    users = set()
    for path in (path for folder in ("cluster", "tune", "pipelines") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
                users |= {path.name for name in names if name.startswith("ray.") and ("._" in name or ".v2" in name)}
    assert users == {"ray_internals.py"}


def test_ray_data_still_reads_the_interval_that_is_shortened():
    ray_internals.hasten_data()
    methods = [each.__code__ for each in vars(ResourceManager).values() if hasattr(each, "__code__")]
    assert any("GLOBAL_LIMITS_UPDATE_INTERVAL_S" in method.co_names for method in methods)


def test_a_failed_health_check_is_an_error_of_ray_train():
    assert issubclass(WorkerHealthCheckFailedError, ray_internals.train_errors())


def test_a_trainer_takes_its_name_and_loses_its_idle_helper(ray_session, tmp_path):
    def helpers():
        return {type(callback).__name__ for callback in trainer._create_default_callbacks()}

    trainer = TorchTrainer(lambda: None, run_config=RunConfig(name="run", storage_path=str(tmp_path)))
    before = helpers()
    ray_internals.adapt_trainer(trainer, "mine")
    assert before - helpers() == {"PlacementGroupCleanerCallback"}
    assert trainer.train_run_context.run_id == "mine"
