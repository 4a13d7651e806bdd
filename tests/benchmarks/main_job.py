"""Embeds a corpus with MiniLM through a week of changes, and times each day's `map`.

python tests/benchmarks/main_job.py [--passages 1000] [--chart PATH]
"""

import argparse
import json
import os
import signal
import tempfile
import time
from pathlib import Path

import embedders
from harness import child_arguments, duration, in_new_process, print_table

DAYS = (
    "A sample of a tenth",
    "All of it",
    "1% appended",
    "One passage fixed",
    "The file downloaded again",
    "A filter drops 5%",
    "New weights, killed at 80%",
    "Started again",
)


def write_corpus(day, count):
    texts = embedders.passages(count + count // 100 * (day >= 2))
    texts[count // 2] += " Fixed." * (day >= 3)
    if day in (0, 2, 3, 4):
        Path("corpus.txt").write_text("\n".join(texts))


def one_day(contender, day, count):
    import datasets

    rows = datasets.load_dataset("text", data_files="corpus.txt", split="train")
    rows = rows.select(range(count // 10)) if day == 0 else rows
    rows = rows.select([n for n in range(len(rows)) if n % 20 != 7]) if day >= 5 else rows
    version = int(day >= 6)
    run = embedders.mapper(contender, embedders.Embedder(version), version)
    start = time.perf_counter()

    def finish(last):
        Path("day.json").write_text(json.dumps([time.perf_counter() - start, last]))

    if day == 6:  # the writer is no part of the transform, so a kill from there changes no key
        write, done = datasets.arrow_writer.ArrowWriter.write_batch, []

        def write_or_die(writer, *args, **kwargs):
            if len(done) * 32 >= 0.8 * len(rows):
                finish(None)
                os.kill(os.getpid(), signal.SIGKILL)
            done.append(write(writer, *args, **kwargs))

        datasets.arrow_writer.ArrowWriter.write_batch = write_or_die
    finish(run(rows, batch_size=32)[-1]["embedding"])


def week(contender, count):
    """Each day is a new process, forked after the imports."""
    if contender in ("ours", "rowwise"):
        import compiled_pickle  # noqa: F401
    import datasets
    import transformers.models.bert.modeling_bert  # noqa: F401

    datasets.disable_progress_bars()
    found = []
    for day in range(len(DAYS)):
        write_corpus(day, count)
        if (child := os.fork()) == 0:
            one_day(contender, day, count)
            os._exit(0)
        os.waitpid(child, 0)
        found.append(json.loads(Path("day.json").read_text()))
        os.remove("day.json")
    return found


def draw(times, path):
    from matplotlib import pyplot

    figure, plot = pyplot.subplots(figsize=(9, 3.2), layout="constrained")
    names, left = [embedders.CONTENDERS[each].replace("`", "") for each in times], [0] * len(times)
    for day, title in enumerate(DAYS):
        widths = [each[day] for each in times.values()]
        bars = plot.barh(names, widths, left=left, label=title, color=pyplot.cm.tab10(day))
        left = [a + b for a, b in zip(left, widths, strict=True)]
    plot.bar_label(bars, map(duration, left), padding=3)
    plot.set(xlim=(0, max(left) * 1.1), xlabel="Seconds in map")
    plot.invert_yaxis()
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", frameon=False, ncols=4, fontsize="small")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--chart", type=Path)
    options, found = parser.parse_args(), {}
    for contender in embedders.CONTENDERS:
        with tempfile.TemporaryDirectory() as folder:
            arguments = contender, options.passages, folder
            found[contender] = in_new_process(__file__, *arguments, HF_DATASETS_CACHE=folder)
        for (_, last), (_, expected) in zip(found[contender], found["stock"], strict=True):
            assert all(abs(a - b) < 1e-4 for a, b in zip(last or (), expected or (), strict=True))
    times = {name: [seconds for seconds, _ in days] for name, days in found.items()}
    table = [[title, *(duration(x[day]) for x in times.values())] for day, title in enumerate(DAYS)]
    totals = [sum(each) for each in times.values()]
    table.append(["The week", *(f"{duration(x)} ({totals[0] / x:.1f}x)" for x in totals)])
    print_table(["", *embedders.CONTENDERS.values()], table)
    if options.chart:
        draw(times, options.chart)


if __name__ == "__main__":
    if arguments := child_arguments():
        os.chdir(arguments[2])
        print(json.dumps(week(arguments[0], int(arguments[1]))))
    else:
        main()
