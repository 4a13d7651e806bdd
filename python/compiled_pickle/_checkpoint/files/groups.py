"""Finds the files that must be repaired together or not at all.

Those are an index and its shards, a link and its file, and a file of weights with the files beside
or above it that only refer to them by name, such as an optimizer's state or a run's settings.
"""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import json_files, links, repair
from .errors import FormatError
from .names import Members, Renamer
from .repair import Job, Plan

_Folder = tuple[Path, Path | None]  # where files are read, and where they are written
_NUMBER = re.compile(r"\d+")


def _folder_of(job: Job) -> _Folder:
    return links.real(job.source.parent), job.target and job.target.parent


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:  # a folder may let its files be opened, but not be listed
        return []


def _shard_sets(folder: Path) -> Iterator[list[str]]:
    for name in _entries(folder):
        if json_files.is_index(index := folder / name) and os.path.isfile(index):
            with contextlib.suppress(OSError, FormatError, MemoryError):  # its plan reports that
                yield [*json_files.shards_of(index), name]


def _names_in(plans: Iterable[Plan]) -> Renamer:
    return Renamer((), modules=(name for plan in plans for name in plan.names))


def _partners(referrer: Plan, names: Members, members: dict[Plan, Members]) -> list[Plan]:
    """Return the files that share its names. Numbers count: optimizer_3.pt goes with model_3.pt."""
    sharing = [
        other
        for other, theirs in members.items()
        if other is not referrer
        and not (referrer.foreign and other.foreign)
        and names.overlap(theirs)
    ]
    numbers = _NUMBER.findall(referrer.job.source.name)
    alike = [other for other in sharing if _NUMBER.findall(other.job.source.name) == numbers]
    is_series = numbers and any(o.checkpoint and o.checkpoint.has_weights for o in alike)
    return alike if is_series else sharing


class _Grouping:
    def __init__(self, jobs: list[Job], roots: set[Path]) -> None:
        self.roots = roots
        self.folders: dict[_Folder, dict[str, Plan]] = collections.defaultdict(dict)
        self.groups: dict[Plan, list[Plan]] = {}
        self.unvisited: collections.deque[Plan] = collections.deque()
        self.shard_sets: dict[_Folder, list[list[str]]] = {}  # those that are not added yet
        for job in jobs:
            self.add(job)

    def add(self, job: Job) -> Plan:
        planned = self.folders[_folder_of(job)]
        if (plan := planned.get(job.source.name)) is None:
            plan = planned[job.source.name] = repair.plan(job)
            self.groups[plan] = [plan]
            self.unvisited.append(plan)
        elif job.is_named and plan.foreign:
            plan.job = Job(plan.job.source, plan.job.target, is_named=True)
            if plan.checkpoint is None:
                plan.pass_over()
        return plan

    def merge(self, first: Plan, second: Plan) -> None:
        larger, smaller = sorted([self.groups[first], self.groups[second]], key=len, reverse=True)
        if larger is not smaller:
            larger += smaller
            self.groups.update(dict.fromkeys(smaller, larger))

    def add_shards(self, plan: Plan) -> None:
        """Group an index with all its shards, whichever of them was named."""
        folder, source, target = _folder_of(plan.job), plan.job.source, plan.job.target
        if folder not in self.shard_sets:
            self.shard_sets[folder] = list(_shard_sets(source.parent))
        for names in [names for names in self.shard_sets[folder] if source.name in names]:
            self.shard_sets[folder].remove(names)
            for name in names:
                job = Job(source.parent / name, target and target.parent / name, is_named=True)
                if json_files.is_below(name):
                    member = self.add(job)
                    if member.job.target and member.job.target.name != job.source.name:
                        member.refuse(
                            "an index and its shards keep their names; give --output a folder"
                        )
                    self.merge(plan, member)
                elif outside := self.folders.get(_folder_of(job), {}).get(job.source.name):
                    self.merge(plan, outside)  # the index is refused, so its shard must stay

    def add_link_target(self, plan: Plan) -> None:
        """Also plan a link's target, since the files in its own folder may depend on it."""
        source = plan.job.source
        if plan.job.target or not (plan.renames or plan.unmatched) or not os.path.islink(source):
            return
        if not links.refusal(source, self.roots):
            self.add(Job(links.real(source), None, is_named=False))

    def bystanders(self, folder: _Folder) -> list[Plan]:
        """Plan the folder's unnamed files, which may share names with those that are to change."""
        planned = self.folders[folder]
        changing = [
            plan.job.source
            for plan in planned.values()
            if (plan.renames and folder[1] is None) or (plan.unmatched and not plan.has_weights)
        ]
        if not changing:
            return []
        series = {_NUMBER.sub("", source.name) for source in changing}  # other epochs
        files = {links.real(source) for source in changing}
        others = (
            changing[0].with_name(name)
            for name in _entries(folder[0])
            if name not in planned and _NUMBER.sub("", name) not in series and name[0] != "."
        )
        plans = (repair.plan(Job(p, None, False)) for p in others if links.real(p) not in files)
        return [plan for plan in plans if plan.renames or plan.unmatched]

    def below(self, folder: _Folder) -> list[Plan]:
        """Return the checkpoints in its subfolders, by the paths that led to them."""
        parents = {plan.job.source.parent for plan in self.folders[folder].values()}
        return [
            plan
            for other, planned in self.folders.items()
            for plan in (planned.values() if other != folder else ())
            if plan.renames and not plan.foreign and not parents.isdisjoint(plan.job.source.parents)
        ]

    def share_names(self, folder: _Folder, plans: list[Plan]) -> None:
        """Let files with unmatched strings learn other files' names. A file of weights learns from
        its own group, such as its other shards, and any other from the files beside or below it."""
        nearby = None
        for plan in [plan for plan in plans if plan.unmatched]:
            if plan.has_weights:
                plan.learn(_names_in(self.groups.get(plan, [plan])))
            else:
                nearby = nearby or _names_in(plans + self.below(folder))
                plan.learn(nearby)

    def merge_by_names(self, folder: _Folder) -> None:
        planned = [plan for plan in self.folders[folder].values() if plan.checkpoint]
        bystanders = self.bystanders(folder)
        self.share_names(folder, planned + bystanders)
        if folder[1] is not None:  # a copy is written, so they go on matching the original
            bystanders = []
        members = {plan: Members(plan.renames) for plan in planned + bystanders if plan.renames}
        needed: set[Plan] = set()
        below: dict[Plan, Members] | None = None
        for referrer in [p for p in members if p.checkpoint and not p.checkpoint.has_weights]:
            partners = _partners(referrer, members[referrer], members)
            if not partners and referrer in self.groups:
                if below is None:
                    below = {plan: Members(plan.renames) for plan in self.below(folder)}
                partners = _partners(referrer, members[referrer], below)
            for partner in partners:
                match [plan for plan in (referrer, partner) if plan in self.groups]:
                    case [_, _]:
                        self.merge(referrer, partner)
                        needed |= {referrer, partner}
                    case [named]:
                        other = partner if named is referrer else referrer
                        named.refuse(
                            f"{other.job.source.name} holds the same names, and would no longer "
                            "match; name both or their folder, or write a copy with --output"
                        )
        models = {p: p.checkpoint.model_names for p in planned if p.checkpoint}
        for plan in planned:
            if plan.foreign and plan not in needed:
                plan.pass_over()
        _keep_names_of_whole_models(models, members)

    def merge_or_refuse_links(self) -> None:
        """Group all the paths to one file, and refuse them if it is not the user's to change."""
        first: dict[Path, Plan] = {}
        for plan in [plan for plan in self.groups if plan.renames and plan.job.target is None]:
            if refusal := links.refusal(plan.job.source, self.roots):
                plan.refuse(refusal)
            self.merge(first.setdefault(links.real(plan.job.source), plan), plan)


def _keep_names_of_whole_models(
    models: dict[Plan, frozenset[str] | None], members: dict[Plan, Members]
) -> None:
    for model, names in models.items():
        if not names:
            continue
        within = Members(names)
        for plan, theirs in members.items():
            is_model = models.get(plan) is not None  # which has its own reason
            if plan.renames and not is_model and within.overlap(theirs):
                plan.refuse(
                    f"its names are those of the whole compiled model in {model.job.source.name}, "
                    "which keeps the prefix; to repair it even so, name it without that file"
                )


def grouped(jobs: list[Job], roots: set[Path]) -> list[list[Plan]]:
    """Plan every job. `roots` are the real folders that the user named, or named a file in."""
    grouping = _Grouping(jobs, roots)
    while grouping.unvisited:
        plan = grouping.unvisited.popleft()
        grouping.add_shards(plan)
        grouping.add_link_target(plan)
    for folder in grouping.folders:
        grouping.merge_by_names(folder)
    grouping.merge_or_refuse_links()
    return list({id(group): group for group in grouping.groups.values()}.values())
