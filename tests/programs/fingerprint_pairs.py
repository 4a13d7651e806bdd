"""Prints the fingerprints of every pair. With any argument, it runs on one core."""

import json
import os
import sys
import compiled_pickle
import pairs

if sys.argv[1:]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(
    json.dumps(
        {
            f"{index} {name}": [compiled_pickle.fingerprint(v) for v in pairs.build(table, name)]
            for index, table in enumerate([pairs.SAME, pairs.DIFFERENT])
            for name in table
        }
    )
)
