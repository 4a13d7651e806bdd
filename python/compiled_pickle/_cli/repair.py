"""compiled-pickle repair."""

import argparse
import os
from pathlib import Path
from typing import Any

from .._checkpoint.files import folders, groups, links, repair
from .._checkpoint.files.repair import FileError, Plan
from .output import complain, say

_MAX_FILES_SHOWN = 100


def _with_progress(source: Any, plan: Plan) -> Any:
    from tqdm import tqdm

    name, size = ascii(plan.job.source.name)[1:-1], plan.stamp[0]
    # disable=None shows the bar on a terminal only.
    return tqdm.wrapattr(source, "read", total=size, desc=name, disable=None, leave=False)


def _target(path: Path, output: Path | None, is_alone: bool) -> Path | None:
    if output is None or (is_alone and (os.path.isdir(path) or not os.path.isdir(output))):
        return output
    return output / os.path.basename(os.path.abspath(path))


def _report(plan: Plan, is_dry: bool) -> None:
    source, target = plan.job.source, plan.job.target
    if plan.checkpoint is None:
        return
    where = f", written to {target}" if target and not is_dry else ""
    count = f"{len(plan.renames)} key{'s' if len(plan.renames) > 1 else ''}"
    outcome = f"{'would rename' if is_dry else 'renamed'} {count}" if plan.renames else "clean"
    say(f"{source}: {outcome}{where}")
    if is_dry:
        for old, new in plan.renames.items():
            say(f"  {old} -> {new}")
    if plan.unmatched:
        more = f" and {len(plan.unmatched) - 1} more" if len(plan.unmatched) > 1 else ""
        say(f"  left, as naming nothing in the checkpoint: {min(plan.unmatched)[:80]!r}{more}")


def _repair_together(plans: list[Plan], is_dry: bool) -> bool:
    try:
        if is_dry:
            repair.check(plans)
        else:
            repair.carry_out(plans, _with_progress)
    except FileError as error:
        names = sorted({plan.job.source.name for plan in plans})
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        complain(f"{error} (these go together, and stay: {listed})" if len(names) > 1 else error)
        return False
    except (KeyboardInterrupt, SystemExit):
        complain(FileError(plans[0].job.source, "interrupted; run the command again"))
        raise
    for plan in plans:
        _report(plan, is_dry)
    return True


def _report_passed_over(path: Path, plans: list[Plan], is_alone: bool) -> None:
    """Say so if a folder had no checkpoint, with what it had instead."""
    if any(plan.checkpoint or (plan.error and not plan.foreign) for plan in plans):
        return
    say("no checkpoints found" if is_alone else f"{path}: no checkpoints found")
    for plan in plans[:_MAX_FILES_SHOWN]:
        say(f"  passed over {plan.job.source}: {plan.foreign}")
    if len(plans) > _MAX_FILES_SHOWN:
        say(f"  and {len(plans) - _MAX_FILES_SHOWN} more")


def _finish_folder(listing: folders.Listing, is_dry: bool) -> bool:
    for link in listing.upward:
        say(f"{link}: not followed, since it links to a folder above the one that was named")
    errors = list(listing.errors)
    if not is_dry:
        for alias, copy in listing.aliases.items():
            try:
                folders.link_copy(alias, copy)
            except FileError as error:
                errors.append(error)
    for failure in errors:
        complain(failure)
    return not errors


def run(options: argparse.Namespace) -> int:
    is_alone = len(options.paths) == 1
    listings = {
        path: folders.listed(path, _target(path, options.output, is_alone))
        for path in options.paths
    }
    roots = {links.real(path if os.path.isdir(path) else path.parent) for path in listings}
    grouped = groups.grouped([job for each in listings.values() for job in each.jobs], roots)
    results = [_repair_together(plans, options.dry_run) for plans in grouped]
    planned = {links.location(plan.job.source): plan for plans in grouped for plan in plans}
    for path, listing in listings.items():
        if os.path.isdir(path):
            results.append(_finish_folder(listing, options.dry_run))
            within = [planned[links.location(job.source)] for job in listing.jobs]
            _report_passed_over(path, within, is_alone)
    return 0 if all(results) else 1
