"""The patches that show what a run reads, and which generators were seeded."""

import functools

from .._patching import Patch, Table, features

OBSERVED_RUN = "a cache first computes a result"

_OBSERVING = functools.partial(Patch, event=OBSERVED_RUN)

TABLE: Table = {
    "outside_inputs": [
        *(
            _OBSERVING(
                target,
                "Notes the files that a run looks for, which raises no audit event",
                make="hooks:probe",
                is_optional=target.startswith("pathlib"),  # Python 3.10 has a copy of its own
            )
            for target in ("os:stat", "os:lstat", "os:access", "pathlib:_NormalAccessor.stat")
        ),
        _OBSERVING(
            "os:readlink",
            "Notes the links that a run resolves before it opens a file",
            make="hooks:follow_link",
        ),
        _OBSERVING(
            "os:_Environ.__getitem__",
            "Notes the variables that your code reads",
            make="hooks:variable_reader",
            parameters="self, key",
        ),
        _OBSERVING(
            "os:_Environ.__iter__",
            "Notes that your code goes through all variables",
            make="hooks:variable_lister",
        ),
    ],
    "native_readers": [
        _OBSERVING(
            "importlib._bootstrap:_load_unlocked",
            "Points each new library's calls of `open`, `stat` and their kin at hooks that note "
            "the path, as is done for those that are loaded already",
            make="hooks:after_import",
        ),
    ],
    "seeds": [
        Patch(
            target,
            "Notes that a global random generator has been seeded",
            wrap=f"seeds:{function}",
        )
        for target, function in (
            ("random:seed", "seed_python"),
            ("numpy.random:seed", "seed_numpy"),
            ("torch:seed", "pick_seed"),
            ("torch:random.seed", "pick_seed"),
            ("torch:cuda.manual_seed", "seed_cuda"),
            ("torch:cuda.manual_seed_all", "seed_cuda"),
        )
    ],
}


def patch_fault() -> str | None:
    """Return why runs cannot be observed, if a patch for that has failed."""
    fault = features["outside_inputs"].fault
    return fault and f"what it reads cannot be observed ({fault})"
