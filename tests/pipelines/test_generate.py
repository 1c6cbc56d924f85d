import pytest

from lcm.errors import InputError
from pipelines import generate as module
from pipelines import storage
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.generate import generate
from pipelines.shards.listing import list_shards, true_graph

pytestmark = pytest.mark.usefixtures("ray_session")


def contents(url):
    return {storage.name(file.url): storage.read(file.url) for file in storage.walk(str(url))}


def test_scenes_do_not_depend_on_the_sharding_or_the_storage(handmade, tmp_path, s3, monkeypatch):
    generate("tabletop", 20, str(tmp_path / "one"), annotate=0.1)
    monkeypatch.setattr(module, "SHARD_SCENES", 7)
    assert generate("tabletop", 20, str(tmp_path / "three"), annotate=0.1)[1:3] == (20, 3)
    generate("tabletop", 20, f"{s3}/three", annotate=0.1)
    assert contents(f"{s3}/three") == contents(tmp_path / "three")
    one, three = handmade.unpack(tmp_path / "one"), handmade.unpack(tmp_path / "three")
    assert list(one) == list(three)
    assert all(one[name] == three[name] if name.endswith("json") else (one[name] == three[name]).all() for name in one)
    records = [one[name.replace("truth.", "")] for name in one if name.endswith("truth.json")]
    assert sum("attributes" in record["objects"][0] for record in records) == sum("scene" in r for r in records) == 2
    assert all("label" in record["objects"][0] and "relations" not in record for record in records)
    assert true_graph(list_shards(f"{s3}/three")).edges


def test_without_images_every_scene_has_its_attributes(tmp_path):
    generate("tabletop", 20, str(tmp_path), images=False)
    data = prepare(list_shards(str(tmp_path)), DataSettings())
    assert (data.schema.supervision, data.annotated) == ("attributes", 20)


def test_an_interrupted_folder_is_refused_until_the_command_is_repeated(tmp_path, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, "SHARD_SCENES", 10)
    with pytest.raises(KeyboardInterrupt):
        generate("null", 20, str(tmp_path), progress=interrupt)
    with pytest.raises(InputError, match="has not finished"):
        list_shards(str(tmp_path))
    generate("null", 20, str(tmp_path))
    assert [shard.scenes for shard in list_shards(str(tmp_path))] == [10, 10]
    assert generate("null", 20, str(tmp_path), progress=interrupt).scenes == 20


def test_other_data_is_never_overwritten(tmp_path):
    generate("null", 5, str(tmp_path / "made"))
    storage.write(str(tmp_path / "own/graph.json"), b"mine")
    before = contents(tmp_path)
    for folder in ("made", "own"):
        with pytest.raises(InputError, match="already holds other data"):
            generate("null", 5, str(tmp_path / folder), seed=1)
    assert contents(tmp_path) == before


def test_the_manifest_shows_a_shard_whose_end_was_never_filled_in(tmp_path):
    generate("null", 5, str(tmp_path))
    (path,) = tmp_path.glob("*.tar")
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"train-0-000000003.json")].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match="holds 3 scenes, but its manifest promises 5"):
        prepare(list_shards(str(tmp_path)), DataSettings())


def test_shards_are_written_to_a_scheme_without_conditional_writes(tmp_path):
    """fsspec's `local://` is a disk that is reached as `gs://` is."""
    assert generate("null", 5, f"local://{tmp_path}").scenes == 5
    assert [shard.scenes for shard in list_shards(f"local://{tmp_path}")] == [5]
