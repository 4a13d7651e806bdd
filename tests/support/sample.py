"""The cache programs that `scripts/test` runs. The others need --exhaustive, as .ci/run gives it."""

import pytest

#: Of tests/programs/caches.
ORDINARY = """
    a global model
    a compiled model
    a compiled function
    a model that is trained between two maps
    a value in builtins
    a thread-local
    a custom operator's kernel
    a global forward hook
    a method patched onto torch's class
    a table patched onto an installed class
    a mock on torch's class
    a __getstate__ that empties its object
    a lazily imported model
    a lazily imported module that loads its model on first use
    a lazily imported module that the script has changed
    a lazy submodule
    a model in a cached property
    a cached model that is trained between two maps
    a function cache that grows with each row
    a global that starts as None
    a lazy table
    an attribute that starts absent
    a lazy class attribute
    a lazy submodule of a model
    a lazy closure variable
    a dict of models
    a model for each thread
    a lazy model in a lazy object
    a transform that puts its model in eval mode
    a vocabulary that grows
    a lazy random generator
    a model that a helper fits on the first row
    a lazy batch norm in train mode
    absl's flags
    weights that Accelerate has offloaded to disk
    a hook on a compiled model's wrapper
    a model that is compiled in place
    weights that are changed through NumPy between two maps
    an argparse namespace
    a connection whose contents change
    a setting beside a connection
    a mistake in __fingerprint__
    random's choice, seeded
"""

#: Of tests/programs/skipped_runs.py.
WITH_EFFECTS = """
    restored_for_a_new_split restored_in_fn_kwargs restored_statistics restored_generators
    restored_objects_of_its_own restored_arrays_and_their_views restored_activations
    restored_global_that_is_only_assigned restored_count_of_some_calls restored_settings
    restored_beside_a_load restored_in_a_module_that_the_run_imports
    repeated_by_gradients repeated_by_an_iterator repeated_by_an_open_file
    repeated_by_objects_that_it_gathers repeated_by_training_what_it_loads
    repeated_by_a_vocabulary_that_starts_with_a_load
    counted_in_a_closure counted_in_an_item_of_a_list
    counted_by_rows_in_a_table counted_by_a_model_that_loads
    loaded_for_another_transform loaded_with_a_flag loaded_again_after_it_is_emptied
    loaded_by_joblib_before_a_new_call loaded_with_scratch_space
    skipped_logging skipped_appended_table skipped_result_that_is_changed_in_place
    drawn_by_numpy drawn_by_workers drawn_after_other_draws drawn_as_a_model_loads
    found_by_pickle found_by_eval found_by_the_workers_of_a_loader
    later_step_with_a_helper saved_by_torch
"""

_NAMES = {*map(str.strip, ORDINARY.splitlines()), *WITH_EFFECTS.split()}


def marks_of(name):
    return [] if name in _NAMES else [pytest.mark.exhaustive]
