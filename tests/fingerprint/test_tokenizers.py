import pytest
from compiled_pickle import fingerprint

pytestmark = pytest.mark.ecosystem


def test_a_tokenizer_around_a_ready_made_one_counts_by_its_vocabulary():
    import tokenizers
    import transformers

    def trained_on(text):
        inner = tokenizers.ByteLevelBPETokenizer()
        inner.train_from_iterator([text], show_progress=False)
        return fingerprint(transformers.PreTrainedTokenizerFast(tokenizer_object=inner))

    assert trained_on("ab ab ab") == trained_on("ab ab ab") != trained_on("cd cd cd")
