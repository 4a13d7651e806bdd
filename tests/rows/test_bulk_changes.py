"""A change within weights or a vocabulary stops calls from being stored and reused."""

import time

import pytest
import torch
from corpora import embed_row, expected, saved

pytestmark = pytest.mark.datasets


def shifts_weight():
    weight = torch.nn.Parameter(torch.zeros(1))
    return lambda: weight.data.add_(1), lambda: weight.item()  # its version stays the same


def edits_word():
    words = {f"word {n}": n for n in range(5000)}
    return lambda: words.update({"word 77": 77.0}), lambda: repr(words["word 77"])


def edits_pair():
    pairs = [(f"word {n}", n) for n in range(5000)]
    return lambda: pairs.insert(77, pairs.pop(78)), lambda: pairs[77][1]


def edits_within():
    lists = [(n, []) for n in range(5000)]
    return lambda: lists[77][1].append(0), lambda: len(lists[77][1])


def swaps_tables():
    tables = [list(range(5000)), list(range(1, 5001))]
    return lambda: tables.reverse(), lambda: tables[0][0]


def drops_table():
    tables = [dict.fromkeys(range(5000))]
    return lambda: tables.__setitem__(0, {}), lambda: len(tables[0])


TABLE_EDITS = [edits_word, edits_pair, edits_within, swaps_tables, drops_table]


def changing_at_a_negative_row(make):
    change, read = make()

    def transform(row):
        if row["n"] == -1:
            change()
        elif row["n"] == -2:
            raise KeyboardInterrupt
        elif row["n"] >= 3:  # so that the call which is made again as a check is an earlier one
            time.sleep(0.01)
        return embed_row(row) | {"state": read()}

    return transform, read


@pytest.mark.parametrize("num_proc", [None, 2])
@pytest.mark.parametrize("make", [shifts_weight, *TABLE_EDITS])
def test_a_change_in_bulk_data_is_seen_before_a_call_is_reused(make, num_proc):
    saved(range(10)).map(changing_at_a_negative_row(make)[0])
    rows, (plain, _) = [0, 1, 2, -1, 3, 4, 5], changing_at_a_negative_row(make)
    found = saved(rows * (num_proc or 1)).map(
        changing_at_a_negative_row(make)[0], num_proc=num_proc
    )
    assert list(found["state"]) == [plain({"n": n})["state"] for n in rows] * (num_proc or 1)


@pytest.mark.parametrize("make", TABLE_EDITS)
def test_an_unfinished_run_stores_nothing_after_a_change_in_a_table(make, calls):
    with pytest.raises(KeyboardInterrupt):
        saved([0, 1, 2, -1, 3, 4, 5, -2]).map(changing_at_a_negative_row(make)[0])
    transform, read = changing_at_a_negative_row(make)
    calls()
    assert list(saved(range(6)).map(transform)["state"]) == [read()] * 6
    assert {3, 4, 5} <= {n for call in calls() for n in call}


def test_a_table_that_is_replaced_by_an_equal_one_has_not_changed(calls):
    def make():
        words = [f"word {n}" for n in range(5000)]

        def transform(row):
            nonlocal words
            words[77] = f"word {7 * 11}"
            words = words.copy()
            return embed_row(row)

        return transform

    saved(range(10)).map(make()), calls()
    assert list(saved(range(11)).map(make())["y"]) == expected(range(11))
    assert len(calls()) == 2


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_run_that_wrote_to_weights_leaves_no_stored_calls(num_proc, own_row_cache):
    transform, _ = changing_at_a_negative_row(shifts_weight)
    saved([0, -1, 1, 2, 3, 4] * 2).map(transform, num_proc=num_proc)
    assert not list(own_row_cache.rglob("*.calls"))
    saved(range(4)).map(transform, num_proc=num_proc)
    assert list(own_row_cache.rglob("*.calls"))


def test_a_result_is_for_one_number_of_workers_if_they_wrote_to_weights():
    rows = saved([0, -1, 1, 2, 3, 4])
    for num_proc, states in (2, [0, 1, 1, 0, 0, 0]), (None, [0, 1, 1, 1, 1, 1]):
        transform, _ = changing_at_a_negative_row(shifts_weight)
        assert list(rows.map(transform, num_proc=num_proc)["state"]) == states


def tokenizer_edit(edit, *, is_wrapped):
    import tokenizers
    import transformers

    def train(inner, text):
        trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=list("abc"), show_progress=False)
        inner.train_from_iterator([text], trainer)

    rust = tokenizers.Tokenizer(tokenizers.models.BPE())
    rust.normalizer = tokenizers.normalizers.BertNormalizer()
    train(rust, "ab")
    held = transformers.PreTrainedTokenizerFast(tokenizer_object=rust) if is_wrapped else rust

    def change():
        inner = getattr(held, "_tokenizer", held)
        if edit == "train":  # to the same size
            train(inner, "bc")
        elif edit == "add":
            inner.add_tokens(["abca"])
        elif edit == "normalizer":
            inner.normalizer.lowercase = False
        else:
            inner.model.dropout = 1.0

    return change, lambda: str(getattr(held, "_tokenizer", held).encode("Abcab").tokens)


@pytest.mark.ecosystem
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("edit", ["train", "add", "normalizer", "option"])
def test_an_unfinished_run_stores_nothing_after_a_change_in_a_tokenizer(edit, is_wrapped, calls):
    def make():
        return changing_at_a_negative_row(lambda: tokenizer_edit(edit, is_wrapped=is_wrapped))

    transform, read = make()
    before = read()
    with pytest.raises(KeyboardInterrupt):
        saved([0, 1, 2, -1, 3, 4, 5, -2]).map(transform)
    assert read() != before
    calls()
    assert list(saved(range(6)).map(make()[0])["state"]) == [before] * 6
    assert {3, 4, 5} <= {n for call in calls() for n in call}
    assert list(saved(range(7)).map(make()[0])["state"]) == [before] * 7
    assert len(calls()) == 2
