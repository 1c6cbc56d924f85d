import json

import pytest

from lcm.errors import InputError
from lcm.model import Model
from pipelines import storage
from pipelines.data.prepared import prepare
from pipelines.settings import override
from pipelines.shards.listing import list_shards
from pipelines.shards.tar import pack
from pipelines.training.folder import RunFolder


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return RunFolder(f"{request.getfixturevalue('s3') if request.param == 's3' else tmp_path}/run")


@pytest.fixture
def begun(folder, quick, small):
    folder.claim(quick, small)
    storage.write(folder.checkpoint(5), b"state")
    return folder


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "versions/1/run.json"])
def test_a_foreign_folder_is_left_alone(folder, quick, small, name):
    storage.write(folder.path(name), b"{}")
    before = storage.walk(folder.url)
    with pytest.raises(InputError, match="run"):
        folder.claim(quick, small)
    assert storage.walk(folder.url) == before


def test_a_file_is_not_taken_for_a_folder(folder, quick, small):
    storage.write(folder.url, b"mine")
    with pytest.raises(InputError, match="is a file"):
        folder.claim(quick, small)


def test_changed_settings_are_refused_with_the_difference(begun, quick, small):
    with pytest.raises(InputError, match=r"seed was 0 and is now 4\n.*objective.gamma was \S+ and is now 7"):
        begun.claim(override(quick, {"objective.gamma": 7, "seed": 4}), small)
    with pytest.raises(InputError, match="another model"):
        begun.claim(quick, small, origin="other")
    assert begun.settings() == quick


def test_how_a_run_is_carried_out_may_change(begun, quick, small):
    begun.claim(override(quick, {"run.workers": 3, "data.memory_gb": 0}), small)
    assert (begun.settings().run.workers, begun.checkpoints()) == (3, [5])


def test_data_may_move_but_not_change(begun, quick, small, tmp_path):
    (shard,) = small.shards
    storage.copy(shard.url, f"{tmp_path}/moved/{storage.name(shard.url)}")
    assert begun.check(quick, list_shards(f"{tmp_path}/moved")) == begun.record()
    storage.copy(shard.url, f"{tmp_path}/moved/more.tar")
    with pytest.raises(InputError, match=r"shard more\.tar is new"):
        begun.check(quick, list_shards(f"{tmp_path}/moved"))


def test_a_run_that_learnt_nothing_may_be_started_differently(folder, quick, small):
    folder.claim(quick, small)
    assert folder.claim(override(quick, {"seed": 4}), small).settings["seed"] == 4


def test_only_the_latest_claim_can_finish(begun, quick, small):
    first = begun.record().owner
    second = begun.claim(quick, small).owner
    with pytest.raises(InputError, match="taken this run over"):
        begun.finish(first)
    assert not begun.finished
    storage.write(begun.path("model.safetensors"), Model(small.schema, quick.perception, 0).to_bytes())
    begun.finish(second)
    assert begun.claim(quick, small).owner == second
    assert begun.finished


def test_a_shard_that_is_uploaded_again_in_parts_is_known_by_its_contents(ray_session, handmade, quick, s3, s3_server):
    def upload(data):
        bucket = {"Bucket": s3.removeprefix("s3://"), "Key": "data/a.tar"}
        upload = bucket | {"UploadId": s3_server.call_s3("create_multipart_upload", **bucket)["UploadId"]}
        tag = s3_server.call_s3("upload_part", **upload, PartNumber=1, Body=data)["ETag"]
        parts = {"Parts": [{"ETag": tag, "PartNumber": 1}]}
        s3_server.call_s3("complete_multipart_upload", **upload, MultipartUpload=parts)
        return list_shards(f"{s3}/data")

    whole = pack([(name, json.dumps(record).encode()) for name, record in handmade.members(range(9), images=False)])
    storage.write(f"{s3}/data/a.tar", whole)
    first, folder = list_shards(f"{s3}/data"), RunFolder(f"{s3}/run")
    record = folder.claim(quick, prepare(first, quick.data))
    storage.write(folder.checkpoint(1), b"")
    again = upload(whole)
    assert again[0].stamp != first[0].stamp
    assert folder.check(quick, again) == record
    assert folder.claim(quick, prepare(again, quick.data)).fingerprint == record.fingerprint
    assert folder.check(quick, again).fingerprint == record.fingerprint
    with pytest.raises(InputError, match="other contents"):
        folder.check(quick, upload(whole.replace(b"cube", b"cone")))
