"""compiled-pickle repair."""

import argparse
from pathlib import Path
from typing import Any

from .._checkpoint.files import repair
from .._checkpoint.files.repair import FileError, Job, Plan
from .output import complain, say


def _with_progress(source: Any, plan: Plan) -> Any:
    from tqdm import tqdm

    name, size = ascii(plan.job.source.name)[1:-1], plan.stamp[0]
    # disable=None shows the bar on a terminal only.
    return tqdm.wrapattr(source, "read", total=size, desc=name, disable=None, leave=False)


def _target(path: Path, output: Path | None, is_alone: bool) -> Path | None:
    if output is None or (is_alone and (path.is_dir() or not output.is_dir())):
        return output
    return output / path.absolute().name


def _report(plan: Plan, is_dry: bool) -> None:
    source, target = plan.job.source, plan.job.target
    if plan.checkpoint is None:
        return
    where = f", written to {target}" if target and not is_dry else ""
    if not plan.renames:
        say(f"{source}: clean{where}")
        return
    count = f"{len(plan.renames)} key{'s' if len(plan.renames) > 1 else ''}"
    say(f"{source}: {'would rename' if is_dry else 'renamed'} {count}{where}")
    for old, new in plan.renames.items() if is_dry else ():
        say(f"  {old} -> {new}")


def run(options: argparse.Namespace) -> int:
    errors: list[FileError] = []

    def fail(error: FileError) -> None:
        errors.append(error)
        complain(error)

    jobs: list[Job] = []
    for path in options.paths:
        jobs += repair.jobs_for(path, _target(path, options.output, len(options.paths) == 1), fail)
    found = False
    for group in repair.grouped(jobs):
        try:
            plans = [repair.plan(job) for job in group]
            if not options.dry_run:
                repair.carry_out(plans, _with_progress)
        except FileError as error:
            fail(error)
            continue
        except (KeyboardInterrupt, SystemExit):
            complain(FileError(group[0].source, "interrupted; run the command again"))
            raise
        for plan in plans:
            found |= plan.checkpoint is not None
            _report(plan, options.dry_run)
    if not found and not errors:
        say("no checkpoints found")
    return 1 if errors else 0
