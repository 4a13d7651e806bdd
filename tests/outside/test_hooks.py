"""The hooks on libc. scripts/sanitize runs these under the sanitizers too."""

import pytest

pytestmark = pytest.mark.datasets


def test_hooks_see_threads_and_forks_and_change_nothing_for_their_callers(run_program):
    lines = run_program("hooks_under_load.py").stdout.splitlines()
    assert lines == ["[4, 4, 8, 8, 9, 9] True True", "ENOTDIR 0o604"]
