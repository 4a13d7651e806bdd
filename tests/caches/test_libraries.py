from pathlib import Path

import pytest
from warm_parent import WarmParent

pytestmark = pytest.mark.ecosystem

PROGRAMS = Path(__file__).parents[1] / "programs"


def test_the_recipes_for_other_caches(tmp_path):
    script = tmp_path / "other_caches.py"
    script.write_text((PROGRAMS / script.name).read_text())
    parent = WarmParent("torch._dynamo", "streamlit")
    first, later = (parent.run(script, *weights).stdout.splitlines() for weights in ("225", "2"))
    parent.close()
    assert first == ["computed 2.0"] * 3 + ["2.0"] * 3 + ["computed 5.0"] * 3
    assert later[:2] == ["2.0"] * 2  # Streamlit's cache is in memory
