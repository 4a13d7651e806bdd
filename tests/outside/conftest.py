import pytest
from outside_project import Project
from warm_parent import lasting


@pytest.fixture(scope="session")
def parent():
    libraries = "joblib", "pyarrow.csv", "pyarrow.dataset", "safetensors.torch", "tokenizers"
    return lasting(*libraries, "warm_up", "compiled_pickle")


@pytest.fixture
def project(parent, tmp_path):
    return Project(parent, tmp_path / "project")
