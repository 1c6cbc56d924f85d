import pytest

from pipelines.data.prepared import prepare
from pipelines.generate import generate
from pipelines.settings import Settings, override
from pipelines.shards.listing import list_shards


@pytest.fixture(scope="session")
def quick():
    return override(Settings(), {"structure": {"relax_steps": 30, "joint_steps": 30, "paradigm": "CRL"}})


@pytest.fixture(scope="session")
def small(ray_session, tmp_path_factory, quick):
    folder = str(tmp_path_factory.mktemp("small"))
    generate("tabletop", 500, folder, images=False)
    return prepare(list_shards(folder), quick.data)
