"""What a hit does depends on what the run did, and not on what anything is called."""

import contextlib
import io
import os
import re
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings, strategies

pytestmark = pytest.mark.datasets

BEGINNING = """
import functools, os, types, datasets, joblib, torch
def linear(weight):
    model = torch.nn.utils.skip_init(torch.nn.Linear, 1, 1, bias=False)
    model.weight.data.fill_(weight)
    return model
"""
ENDING = """
def transform(row):
    print(end=".")
    return {"y": float(torch.as_tensor(value(row["x"])).detach())}
def through(numbers):
    if BY_JOBLIB:
        return [joblib.Memory("cache", verbose=0).cache(transform)({"x": x})["y"] for x in numbers]
    if not os.path.exists(str(numbers)):
        datasets.Dataset.from_dict({"x": numbers}).save_to_disk(str(numbers))
    return list(datasets.load_from_disk(str(numbers)).map(transform)["y"])
result = through([DAY, 2.0]), through([3.0, 4.0]), state()
"""
#: ONE, TWO and METHOD stand for names, FILE for a file's, and VARIABLE for one of the environment.
PROGRAMS = [
    """
ONE = types.SimpleNamespace(TWO=False)
def value(x):
    if x > 2: ONE.TWO = True
    return x
def state(): return ONE.TWO""",
    """
ONE, TWO = 0, []
def value(x):
    global ONE
    ONE += 1
    return x
def state(): return ONE""",
    """
class Scaler:
    def METHOD(self, x): self.TWO = linear(1 / x)
ONE = None
def value(x):
    global ONE
    if ONE is None:
        ONE = Scaler()
        ONE.METHOD(x)
    return ONE.TWO.weight * x
def state(): return ONE is None""",
    """
class Step:
    ONE, TWO = None, False
    def METHOD(self, x):
        if not self.TWO:
            self.ONE, self.TWO = linear(2), True
        return self.ONE.weight * x
step = Step()
def value(x): return step.METHOD(x)
def state(): return step.TWO""",
    """
ONE = {"TWO": 0, "others": []}
def value(x):
    ONE["TWO"] += 1
    ONE["others"].append(x)
    return x
def state(): return ONE""",
    """
with open("FILE", "w") as file: file.write(str(DAY))
def value(x):
    with open("FILE") as file: return float(file.read()) * x
def state(): return None""",
    """
def value(x):
    with open("FILE", "a") as file: file.write(f"{x},1\\n{x},2\\n")
    return x
with open("FILE", "w"): pass
def state():
    with open("FILE") as file: return file.read()""",
    """
os.environ["VARIABLE"] = str(DAY)
def value(x): return float(os.environ["VARIABLE"]) * x
def state(): return None""",
]
NAMES = "loaded ready initialized count calls n_rows cache cached_rows seen log fit total data _x"
FILES = "a.log a.txt out.json poetry.lock run.pid a.pt token secret.txt a.key nohup.out a.swp .env"
VARIABLES = "MODEL_KEY SCALE DB_PASSWORD PAD_TOKEN MY_SECRET AUTH"
PLAIN = {"ONE": "a", "TWO": "b", "METHOD": "c", "FILE": "d", "VARIABLE": "E"}


def outcomes(program, names, by_joblib):
    """The result and the number of rows computed: twice as it is, and then with other rows."""
    source = re.sub("|".join(names), lambda match: names[match[0]], BEGINNING + program + ENDING)
    found, home = [], os.getcwd()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        os.chdir(folder)
        try:
            for day in (1.0, 1.0, 5.0):
                module, printed = types.ModuleType("__main__"), io.StringIO()
                vars(module).update(DAY=day, BY_JOBLIB=by_joblib)
                Path("script.py").write_text(source)
                with contextlib.redirect_stdout(printed), pytest.MonkeyPatch.context() as patch:
                    patch.setattr("datasets.config.HF_DATASETS_CACHE", folder)
                    patch.setitem(sys.modules, "__main__", module)
                    exec(compile(source, os.path.abspath("script.py"), "exec"), vars(module))
                result = repr(module.result).replace(repr(names["TWO"]), "TWO")
                found.append((result, len(printed.getvalue())))
        finally:
            os.chdir(home)
    return found


@pytest.mark.parametrize("by_joblib", [False, True])
@pytest.mark.parametrize("index", range(len(PROGRAMS)))
def test_other_names_give_the_same_outcomes(index, by_joblib):
    expected = outcomes(PROGRAMS[index], PLAIN, by_joblib)

    @settings(max_examples=4)
    @given(
        strategies.permutations(NAMES.split()),
        strategies.sampled_from(FILES.split()),
        strategies.sampled_from(VARIABLES.split()),
    )
    def check(words, file, variable):
        names = dict(zip(PLAIN, [*words[:3], file, variable], strict=True))
        assert outcomes(PROGRAMS[index], names, by_joblib) == expected

    check()
