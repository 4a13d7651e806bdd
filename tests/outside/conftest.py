import pytest
from outside_project import Project
from warm_parent import WarmParent


@pytest.fixture(scope="package")
def parent():
    libraries = "joblib", "pyarrow.csv", "pyarrow.dataset", "safetensors.torch", "tokenizers"
    warm = WarmParent(*libraries, "warm_up", "compiled_pickle")
    yield warm
    warm.close()


@pytest.fixture
def project(parent, tmp_path):
    return Project(parent, tmp_path / "project")
