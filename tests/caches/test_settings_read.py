"""Of a config, only what the transform can read is in its key."""

import textwrap

import compiled_pickle
import datasets
import pairs
import pytest

pytestmark = pytest.mark.datasets

PRELUDE = """
import argparse, dataclasses, functools, json, types, torch
@dataclasses.dataclass
class Options:
    scale: float
    other: float
    def scaled(self, n): return n * self.scale
def y(value): return {"y": torch.tensor(float(value)).item()}
keywords = {}
"""
CONFIGS = {
    "Namespace": "argparse.Namespace(scale=SCALE, other=OTHER)",
    "SimpleNamespace": "types.SimpleNamespace(scale=SCALE, other=OTHER)",
    "dataclass": "Options(SCALE, OTHER)",
}
DICT = "cfg = {'scale': SCALE, 'other': OTHER}\n"
SPACE = f"cfg = {CONFIGS['Namespace']}\n"
ONLY_SCALE = {
    **{k: f"cfg = {v}\ndef f(row): return y(cfg.scale)" for k, v in CONFIGS.items()},
    "dict": DICT + "def f(row): return y(cfg['scale'] * cfg.get('missing', 1))",
    "nested": "cfg = {'embed': {'scale': SCALE, 'to': OTHER}, 'later': [OTHER]}\n"
    "def f(row): return y(cfg['embed']['scale'])",
    "nested spaces": SPACE + "all = types.SimpleNamespace(a=cfg, b=OTHER)\n"
    "def f(row): return y(all.a.scale)",
    "a method of its own": "cfg = Options(SCALE, OTHER)\ndef f(row): return y(cfg.scaled(1))",
    "a helper": SPACE + "def g(): return cfg.scale\ndef f(row): return y(g())",
    "a comprehension": SPACE + "def f(row): return y(sum(cfg.scale for _ in 'a'))",
    "fn_kwargs": SPACE + "keywords = {'args': cfg}\ndef f(row, args): return y(args.scale)",
    "partial": SPACE + "def g(row, args): return y(args.scale)\nf = functools.partial(g, args=cfg)",
    "no_grad": SPACE + "@torch.no_grad()\ndef f(row): return y(cfg.scale)",
    "an attribute": SPACE + "class F:\n  def __init__(self, a): self.args = a\n"
    "  def __call__(self, row): return y(self.args.scale)\nf = F(cfg)",
    "a model's": SPACE + "class M(torch.nn.Module):\n  def forward(self): return self.args.scale\n"
    "m = M().eval(); m.args = cfg\ndef f(row): m.eval(); return y(m())",
}
#: Each reads `other` by a way that its constant attributes do not show.
WHOLE = {
    "vars": SPACE + "def f(row): return y(cfg.scale * sum(vars(cfg).values()))",
    "__dict__": SPACE + "def f(row): return y(cfg.scale * cfg.__dict__['other'])",
    "getattr": SPACE + "def f(row): return y(cfg.scale * getattr(cfg, row['name']))",
    "a computed key": DICT + "def f(row): return y(cfg['scale'] * cfg[row['name']])",
    "passed on": SPACE + "def g(a): return a.other\ndef f(row): return y(cfg.scale * g(cfg))",
    "unpacked": DICT + "def g(scale, other): return other\n"
    "def f(row): return y(cfg['scale'] * g(**cfg))",
    "an alias": DICT + "def f(row): c = cfg; return y(cfg['scale'] * c['other'])",
    "in a list": SPACE + "xs = [cfg]\ndef f(row): return y(cfg.scale * xs[0].other)",
    "by its holder": DICT + "top = {'a': cfg}\n"
    "def f(row): return y(cfg['scale'] * json.loads(json.dumps(top))['a']['other'])",
    "a bound method": DICT + "get = cfg.get\ndef f(row): return y(cfg['scale'] * get('other'))",
    "a library's object": DICT + "import collections; chain = collections.ChainMap(cfg)\n"
    "def f(row): return y(cfg['scale'] * chain['other'])",
    "a class": DICT + "class F:\n  c = cfg\n"
    "  def __call__(self, row): return y(cfg['scale'] * self.c['other'])\nf = F()",
    "any keywords": SPACE + "keywords = {'args': cfg}\n"
    "def f(row, **k): return y(cfg.scale * [*k.values()][0].other)",
    "its own keywords": DICT + "keywords = cfg\n"
    "def f(row, scale, other): return y(cfg['scale'] * other)",
    "a position": SPACE + "def g(a, row): return y(cfg.scale * a.other)\n"
    "f = functools.partial(g, cfg)",
    "a property": "@dataclasses.dataclass\nclass P(Options):\n  @property\n"
    "  def both(self): return self.scale * self.other\n"
    "cfg = P(SCALE, OTHER)\ndef f(row): return y(cfg.both)",
    "its repr": "cfg = Options(SCALE, OTHER)\n"
    "def f(row): return y(cfg.scale * float(cfg.__repr__()[-4:-1]))",
    "a wrapper": "def times(m):\n  @functools.wraps(m)\n"
    "  def w(self, n): return m(self, n) * self.other\n  return w\n"
    "@dataclasses.dataclass\nclass P(Options):\n  @times\n  def g(self, n): return self.scale\n"
    "cfg = P(SCALE, OTHER)\ndef f(row): return y(cfg.g(1))",
    "globals": SPACE + "def f(row): return y(cfg.scale * globals()['cfg'].other)",
    "a format": SPACE + "def f(row): return y(cfg.scale * float('{0.other}'.format(cfg)))",
    "a pattern": DICT + "def f(row):\n  match cfg:\n"
    "    case {'other': o}: return y(cfg['scale'] * o)",
}


@pytest.fixture
def run(tmp_path):
    rows = datasets.Dataset.from_dict({"name": ["other"]})
    rows = rows.flatten_indices(cache_file_name=str(tmp_path / "rows.arrow"))

    def run(source, scale, other):
        text = f"{PRELUDE}{textwrap.dedent(source)}\nf = f, keywords"
        text = text.replace("SCALE", str(scale)).replace("OTHER", str(other))
        function, keywords = pairs.define(text)
        result = rows.map(function, fn_kwargs=keywords)
        return result[0]["y"], result.cache_files, compiled_pickle.fingerprint((function, keywords))

    return run


@pytest.mark.parametrize("name", ONLY_SCALE)
def test_an_entry_that_is_not_read_costs_no_miss(name, run):
    first, unread, read = (run(ONLY_SCALE[name], *x) for x in ((2.0, 3.0), (2.0, 4.0), (5.0, 3.0)))
    assert first[:2] == unread[:2] and (first[0], read[0]) == (2, 5)
    assert first[2] != unread[2]


@pytest.mark.parametrize("name", WHOLE)
def test_any_other_use_counts_it_whole(name, run):
    assert run(WHOLE[name], 2.0, 3.0)[0] < run(WHOLE[name], 2.0, 4.0)[0]
