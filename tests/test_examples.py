import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.ecosystem

ROOT = Path(__file__).parents[1]
TEXT = "The cat sat on the mat.\nInterest rates rose again.\n\nA kitten lies on the rug.\n"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT)

    def run(name, *arguments):
        command = [sys.executable, ROOT / "examples" / name, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.inductor
def test_the_second_run_hits_the_cache(example):
    first = example("embed.py", "text.txt", "--warm-start")
    assert re.search(r"Cache miss: 3 passages .* [1-9]\d* graphs compiled", first)
    assert "closest: 'A kitten" in first and "Warm start" in first
    Path("text.txt").write_bytes(TEXT.replace("\n", " \r\n").encode("utf-8-sig"))
    assert re.search(r"Cache hit: 3 passages .* 0 graphs compiled", example("embed.py", "text.txt"))
    Path("text.txt").write_text(f"A dog barks.\n{TEXT}")
    assert "reused 3 of 4 rows" in example("embed.py", "text.txt")


@pytest.mark.inductor
@pytest.mark.exhaustive
def test_dask_workers_start_with_no_compiler(example, tmp_path):
    import pyarrow.parquet
    from distributed import LocalCluster

    bare = {"PATH": "", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "empty")}
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, env=bare) as cluster:
        arguments = "--scheduler", cluster.scheduler_address, "--output", "out.parquet"
        assert "3 passages in 3 shards" in example("embed_on_dask.py", "text.txt", *arguments)
    assert list((tmp_path / "empty" / "compiled_pickle").glob("*.so"))
    cat, rates, kitten = pyarrow.parquet.read_table("out.parquet")["embedding"].to_numpy()
    assert cat @ cat == pytest.approx(1, abs=1e-4) and cat @ kitten > cat @ rates + 0.3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b" \n", "no text"),
        (b"caf\xe9", "not UTF-8"),
        (b"a\0b\0", "not UTF-8"),
    ],
)
def test_a_bad_text_file_is_named(tmp_path, monkeypatch, content, message):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import embedding

    if content is not None:
        (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        embedding.read_passages(tmp_path / "text.txt")
    assert len(embedding.read_passages(None)) == 256


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(run_program, fork_program, tmp_path, page):
    """A page's examples run in turn, and print what their `# ->` comments say."""
    source = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    (script := tmp_path / "script.py").write_text(source)
    run = run_program if page.name == "README.md" else fork_program
    assert run(script).stdout.splitlines() == re.findall(r"# -> (.*)", source)
