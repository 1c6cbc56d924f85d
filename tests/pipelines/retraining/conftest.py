import pytest


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """The URL of an empty folder, on disk and on S3."""
    return str(tmp_path / "registry") if request.param == "local" else f"{request.getfixturevalue('s3')}/registry"
