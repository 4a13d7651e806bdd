from pathlib import Path

import pytest
from warm_parent import WarmParent

pytestmark = pytest.mark.ecosystem

PROGRAMS = Path(__file__).parents[1] / "programs"


def test_the_recipes_for_other_caches(tmp_path):
    script = tmp_path / "other_caches.py"
    script.write_text((PROGRAMS / script.name).read_text())
    parent = WarmParent("torch._dynamo", "streamlit")
    first, later = (parent.run(script, *weights).stdout.splitlines() for weights in ("225", "2"))
    parent.close()
    assert first == ["computed 2.0"] * 3 + ["2.0"] * 3 + ["computed 5.0"] * 3
    assert later[:2] == ["2.0"] * 2  # Streamlit's cache is in memory


def test_a_librarys_own_bookkeeping_does_not_count(tmp_path):
    import datasets
    import transformers
    from compiled_pickle import explain
    from sklearn.feature_extraction.text import TfidfVectorizer

    def trained():
        transformers.set_seed(0)
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.BertConfig(vocab_size=4, intermediate_size=8, **sizes)
        rows = datasets.Dataset.from_dict({"input_ids": [[1, 2]] * 2, "labels": [0, 1]})
        options = transformers.TrainingArguments(tmp_path, max_steps=1, report_to=[], use_cpu=True)
        model = transformers.BertForSequenceClassification(config)
        trainer = transformers.Trainer(model, options, train_dataset=rows)
        trainer.train()
        return trainer, TfidfVectorizer(stop_words=["a"]).fit(["some words"])

    first, second = trained(), trained()
    second[0]._signature_columns.reverse()  # as another hash seed may have them
    assert explain(first, second) == []
