"""What one run has loaded costs the calls after it in the same process no miss."""

import functools
import importlib

import pytest
import torch
from pairs import define

pytestmark = pytest.mark.datasets

SHARED = """
    import torch
    WEIGHT, model, STATS = 2.0, None, {"rows": 0}
    def loads(row):
        global model
        if model is None:
            model = torch.full((), WEIGHT)
        return {"y": model * row["x"]}
    def uses(row): return {"y": model * row["x"]}
    def counts(row):
        STATS["rows"] += 1
        return {"y": torch.ones(())}
    def reports(row): return {"y": counts(row)["y"] * STATS["rows"]}
"""


def test_a_transform_that_does_not_load_the_model_counts_it(rows, helper):
    steps = importlib.import_module(helper(SHARED))
    for steps.WEIGHT in (2.0, 5.0):
        steps.model = None
        rows.map(steps.loads)
        assert rows.map(steps.uses)[0]["y"] == steps.WEIGHT


def test_two_loaders_in_one_module_each_cost_no_miss(rows, helper):
    other = SHARED.replace("model", "other").replace("loads", "loads_other")
    steps = importlib.import_module(helper(SHARED + other))
    first = [rows.map(step).cache_files for step in (steps.loads, steps.loads_other)]
    assert [rows.map(step).cache_files for step in (steps.loads, steps.loads_other)] == first


def test_a_second_model_in_one_dict_costs_no_miss_until_one_is_changed(rows, helper):
    source = """
        import torch
        MODELS = {}
        def load(name):
            if name not in MODELS:
                MODELS[name] = torch.full((), len(name))
            return MODELS[name]
        def scale(row, name): return {"y": load(name) * row["x"]}
    """
    steps = importlib.import_module(helper(source))

    def both():
        return [rows.map(steps.scale, fn_kwargs={"name": name}) for name in ("a", "bb")]

    first = [each.cache_files for each in both()]
    steps.MODELS.clear()
    assert [each.cache_files for each in both()] == first
    steps.MODELS["a"].fill_(7)
    assert [each[0]["y"] for each in both()] == [7, 2]


def test_a_model_whose_source_has_changed_is_not_stored_under_the_new_source(rows):
    class Scale:
        weight = 2.0

        @functools.cached_property
        def model(self):
            return torch.full((), self.weight)

        def __call__(self, row):
            return {"y": self.model * row["x"]}

    used, fresh = Scale(), Scale()
    rows.map(used)
    used.weight = fresh.weight = 5.0
    assert [rows.map(each)[0]["y"] for each in (used, fresh)] == [2, 5]


def test_a_counter_costs_no_miss_until_it_is_read(rows, helper):
    steps = importlib.import_module(helper(SHARED))
    assert rows.map(steps.counts).cache_files == rows.map(steps.counts).cache_files
    assert [rows.map(steps.reports)[0]["y"] for _ in "ab"] == [3, 5]


@pytest.mark.ecosystem
def test_a_cached_function_may_count_its_calls(tmp_path):
    import joblib

    calls = []

    @joblib.Memory(tmp_path, verbose=0).cache
    def double(x):
        calls.append("called")
        return torch.tensor(x).item() * 2

    assert [double(x) for x in (1, 1, 2, 1, 2)] == [2, 2, 4, 2, 4] and len(calls) == 2


@pytest.mark.ecosystem
def test_what_save_pretrained_overwrites_counts_if_it_is_read():
    import transformers
    from compiled_pickle import fingerprint

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9, n_positions=4)
    model = transformers.GPT2Model(config)
    reads = define("def f(): return model.config.dtype", model=model)
    before = fingerprint(model), fingerprint(reads)
    config.dtype = torch.bfloat16
    assert fingerprint(model) == before[0] and fingerprint(reads) != before[1]

    transformers.AttentionInterface.register("test", lambda *given: None)
    try:
        assert fingerprint(model) != before[0]
    finally:
        del transformers.AttentionInterface._global_mapping["test"]
