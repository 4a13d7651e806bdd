/* The module's state: everything that the C core knows of the world outside it. */
#ifndef COMPILED_PICKLE_STATE_H
#define COMPILED_PICKLE_STATE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

/* clang-format off */
/* Objects that Python hands over. The C core names no private attribute of torch: those arrive
 * here. `_core.pyi` says what each one is. `_features.py` gives these at the import. */
#define CORE_BINDINGS(X) \
    X(wrapper_codes) X(inline_codes) X(wrapper_types) X(module_types) X(record_of) \
    X(original_name) X(children_name) X(context_names) X(in_place_name) X(call_name) \
    X(lazy_check_name) X(wrapper_internals) X(module_defaults) X(module_marks) X(function_marks) \
    X(lazy_function) X(lazy_module) X(compile_in_place) X(admit) X(safe_arguments) \
    X(reduce_rare) X(reduce_kernels) X(reduce_carrying) X(carrier_name) X(key_segment)

/* `_fingerprint/bindings.py` gives these, before the first fingerprint. */
#define FINGERPRINT_BINDINGS(X) \
    X(failure) X(hasher_type) X(hash_bytes) \
    X(file_origin) X(module_origin) X(names_in_source) X(skipped_class_attributes) \
    X(memo_variables) X(opcodes) X(thread_count) X(module_roles) X(with_plain_hooks) \
    X(tensor_checks) X(memory_checks) X(tensor_parts) X(tensor_pieces) X(array_parts) \
    X(is_refusal) X(remains_of) X(values_in) X(opener_for) X(names_torch) X(installed_globals) \
    X(annotations_of) X(is_generated_doc) X(stand_in_for)

#define BINDINGS(X) CORE_BINDINGS(X) FINGERPRINT_BINDINGS(X)

/* Attribute names, interned once. */
#define NAMES(X) \
    X(__bases__) X(__deepcopy__) X(__defaults__) X(__dict__) X(__doc__) X(__kwdefaults__) \
    X(__module__) X(__name__) X(__annotations__) X(__qualname__) X(__reduce_ex__) X(__self__) \
    X(__setstate__) X(__slotnames__) X(__wrapped__) X(__class__) X(co_cellvars) X(co_code) \
    X(co_consts) X(co_exceptiontable) X(co_freevars) X(co_names) X(co_varnames) X(data_ptr) \
    X(digest) X(dtype) X(element_size) X(forward) X(nbytes) X(requires_grad) X(shape) \
    X(storage_offset) X(untyped_storage) X(update) X(items) X(numel) X(str) X(__getattr__) \
    X(cell_contents) X(scope) X(overrides) X(omitted) X(reached) X(plan_for) X(import_for) \
    X(namespace_of) X(entries_of) X(omit) X(tolerate) X(surroundings) X(config) X(unpatched_tensor) \
    X(reads_whole) X(ordered) X(counted) X(digests)

/* What the core creates or imports for itself. */
#define OWNED(X) \
    X(record_type) X(fingerprint_error) X(pickling_error) X(unpickling_error) X(deepcopy) \
    X(new_object) X(import_module)
/* clang-format on */

#define DECLARE_OBJECT(name) PyObject *name;

typedef struct {
    PyObject *module; /* borrowed: the module owns this struct */
    struct {
        BINDINGS(DECLARE_OBJECT)
    } bound;
    struct {
        NAMES(DECLARE_OBJECT)
    } name;
    OWNED(DECLARE_OBJECT)
} State;

static inline State *state_of(PyObject *module)
{
    return (State *)PyModule_GetState(module);
}

/* A function of this module, as a new reference. Pickles name their loaders this way. */
static inline PyObject *own_function(const State *state, const char *name)
{
    return PyObject_GetAttrString(state->module, name);
}

/* Sets *value to a new reference, or to NULL if there is no such attribute. -1 on other errors. */
static inline int optional_attribute(PyObject *object, PyObject *name, PyObject **value)
{
    *value = PyObject_GetAttr(object, name);
    if (*value == NULL) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError)) {
            return -1;
        }
        PyErr_Clear();
    }
    return 0;
}

/* nn.Module, or None until torch is imported. Borrowed. */
static inline PyObject *module_type(const State *state)
{
    PyObject *types = state->bound.module_types;
    return PyList_Check(types) && PyList_GET_SIZE(types) > 0 ? PyList_GET_ITEM(types, 0) : Py_None;
}

/* Whether object is an instance of `type`. False if that is None. */
static inline bool is_instance(PyObject *object, PyObject *type)
{
    return PyType_Check(type) && PyObject_TypeCheck(object, (PyTypeObject *)type);
}

/* Takes over `answer`, which is NULL after an error. 1 if it is true, 0 if not, -1 on error. */
static inline int truth_of(PyObject *answer)
{
    if (answer == NULL) {
        return -1;
    }
    int truth = PyObject_IsTrue(answer);
    Py_DECREF(answer);
    return truth;
}

static inline bool text_equals(PyObject *object, const char *text)
{
    return PyUnicode_Check(object) && PyUnicode_CompareWithASCIIString(object, text) == 0;
}

#endif
