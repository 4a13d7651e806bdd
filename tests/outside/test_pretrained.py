"""Real models that load inside the transform."""

import shutil

import pytest
from warm_parent import WarmParent

pytestmark = [pytest.mark.datasets, pytest.mark.ecosystem]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def parent():
    models = "transformers.models.bert.modeling_bert", "transformers.pipelines"
    warm = WarmParent("sentence_transformers", *models, "warm_up", "compiled_pickle")
    yield warm
    warm.close()


def output(project, *arguments):
    *ran, values = project.parent.run(
        project.folder / "pretrained.py", *arguments
    ).stdout.splitlines()
    return len(ran), values


@pytest.mark.parametrize("when", ["lazy", pytest.param("eager", marks=pytest.mark.exhaustive)])
def test_an_unchanged_script_hits_on_its_second_run(project, when):
    arguments = MINILM, when, "auto", "pipeline", "sentences"
    ran, values = output(project, *arguments)
    assert ran == 6 and output(project, *arguments) == (0, values)


def test_new_weights_in_a_folder_reach_both_splits(project):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file, save_file

    folder = project.folder / "model"
    folder.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(MINILM, name), folder / name)
    _, before = output(project, "model", "lazy", "auto")
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.LayerNorm.bias"] += 1
    save_file(weights, folder / "tuned")
    (folder / "tuned").replace(folder / "model.safetensors")
    ran, after = output(project, "model", "lazy", "auto")
    assert ran == 2 and after != before
    shutil.copy(hf_hub_download(MINILM, "model.safetensors"), folder)
    assert output(project, "model", "lazy", "auto") == (0, before)
