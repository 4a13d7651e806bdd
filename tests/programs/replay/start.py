"""Starts each scenario from a file of kernels and from a pickle, and reports what that took."""

import json
import logging
import pickle
import sys
from pathlib import Path

import compiled_pickle
import torch
from replay_edits import is_same
from replay_scenarios import RAN_EAGERLY, SCENARIOS

logging.basicConfig(level=logging.INFO)
folder = Path(sys.argv[1])
torch.set_num_threads(int(sys.argv[2]))
report = {}
for name, scenario in SCENARIOS.items():
    from_file = compiled_pickle.load_kernels(scenario.make(), folder / f"{name}.kernels")
    from_pickle = pickle.loads((folder / f"{name}.pkl").read_bytes())
    for way, model in (("file", from_file), ("pickle", from_pickle)):
        use = scenario.use_later or scenario.use
        RAN_EAGERLY.clear()
        with scenario.mode():
            try:
                found = use(model), use(model)
            except Exception:
                logging.exception("%s from a %s", name, way)
                continue
            is_compiled = not RAN_EAGERLY
            expected = use(compiled_pickle.unwrap(model))
        dynamo = sys.modules.get("torch._dynamo")
        report[f"{name} from a {way}"] = {
            "is_right": is_same(found, (expected, expected)),
            "is_compiled": is_compiled,
            "has_imported": bool(dynamo) or "torch._inductor" in sys.modules,
            "has_traced": bool(dynamo and dynamo.utils.counters["stats"]),
        }
print(json.dumps(report))
