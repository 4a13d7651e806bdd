"""What a cache needs to know of the default process group. Every torch since 2.0 has these."""

import sys


def is_running() -> bool:
    """Whether this process is one of several ranks."""
    module = sys.modules.get("torch.distributed")
    if module is None or not (module.is_available() and module.is_initialized()):
        return False
    return bool(module.get_world_size() > 1)


def collectives() -> int:
    """Return how many collectives this rank has entered, including barriers."""
    return int(sys.modules["torch.distributed"].group.WORLD._get_sequence_number_for_group())
