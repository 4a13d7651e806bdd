#include "fingerprint/namespaces.h"

#include "fingerprint/attributes.h"
#include "fingerprint/origins.h"
#include "fingerprint/reach.h"
#include "fingerprint/reads.h"
#include "reduce/named.h"

/* A dataclass without a docstring gets its signature for one, addresses and all. */
static int is_generated(const State *state, PyObject *doc, PyObject *type)
{
    PyObject *opening = PyUnicode_FromFormat("%s(", ((PyTypeObject *)type)->tp_name);
    if (opening == NULL) {
        return -1;
    }
    Py_ssize_t found = PyUnicode_Tailmatch(doc, opening, 0, PY_SSIZE_T_MAX, -1);
    Py_DECREF(opening);
    if (found <= 0) {
        return (int)found;
    }
    return truth_of(PyObject_CallFunctionObjArgs(state->bound.is_generated_doc, doc, type, NULL));
}

static int keep_class_attribute(Graph *graph, Attribute attribute, void *type)
{
    int drop = PySet_Contains(graph->state->bound.skipped_class_attributes, attribute.name);
    if (drop == 0 && text_equals(attribute.name, "__doc__") && PyUnicode_Check(attribute.value)) {
        drop = is_generated(graph->state, attribute.value, type);
    } else if (drop == 0 && text_equals(attribute.name, "__annotations__")) {
        /* Reading the annotations of a class that has none stores an empty dict. */
        drop = PyObject_Not(attribute.value);
    }
    return drop < 0 ? -1 : !drop;
}

static int put_class_definition(Graph *graph, PyObject *type)
{
    const State *state = graph->state;
    if (begin(graph, TAG_CLASS, NODE_IDENTITY) < 0 ||
        put_new(graph, PyObject_GetAttr(type, state->name.__name__),
                NAMED(STEP_ATTRIBUTE, state->name.__name__)) < 0 ||
        put_value(graph, (PyObject *)Py_TYPE(type), NAMED(STEP_ATTRIBUTE, state->name.__class__)) <
            0 ||
        put_value(graph, ((PyTypeObject *)type)->tp_bases,
                  NAMED(STEP_ATTRIBUTE, state->name.__bases__)) < 0) {
        return -1;
    }
    return put_filtered(graph, ((PyTypeObject *)type)->tp_dict, keep_class_attribute, type,
                        put_plain_attribute);
}

/* For a heap type. */
static int put_class_extra(Graph *graph, PyObject *type)
{
    const State *state = graph->state;
    PyObject *qualname = ((PyHeapTypeObject *)type)->ht_qualname;
    if (PyUnicode_Compare(qualname, ((PyHeapTypeObject *)type)->ht_name) != 0 &&
        put_extra(graph, Py_BuildValue("{OO}", state->name.__qualname__, qualname)) < 0) {
        return -1;
    }
    /* From Python 3.14, a class holds a function that makes its annotations. */
    if (PY_VERSION_HEX < 0x030E0000) {
        return 0;
    }
    return put_extra(graph, PyObject_CallOneArg(state->bound.annotations_of, type));
}

/* A class that a library made while running, and that no name leads to, counts by value. */
int walk_class(Graph *graph, PyObject *type)
{
    const State *state = graph->state;
    PyTypeObject *fields = (PyTypeObject *)type;
    bool written_in_c = !PyType_HasFeature(fields, Py_TPFLAGS_HEAPTYPE) ||
                        PyType_HasFeature(fields, Py_TPFLAGS_IMMUTABLETYPE);
    Location location = {0};
    int located = written_in_c ? 1 : locate(state, type, &location);
    PyObject *module = NULL;
    int status = -1;
    if (located < 0 || optional_attribute(type, state->name.__module__, &module) < 0) {
        goto done;
    }
    Origin origin = origin_of_module(graph, module == NULL ? Py_None : module);
    if (origin == ORIGIN_ERROR) {
        goto done;
    }
    if (written_in_c || (located && origin >= ORIGIN_LIBRARY)) {
        PyObject *name = PyObject_GetAttr(type, state->name.__qualname__);
        status = name == NULL ? -1 : put_name(graph, module == NULL ? Py_None : module, name, 0);
        Py_XDECREF(name);
        if (status == 0 && !written_in_c) {
            status = append_new(&graph->named, Py_NewRef(type));
        }
    } else {
        graph->reaches_code |= origin < ORIGIN_LIBRARY;
        graph->unseen = located && origin == ORIGIN_USER;
        graph->reaches_unseen_code |= graph->unseen;
        status = put_class_definition(graph, type);
        if (status == 0 && origin < ORIGIN_LIBRARY) {
            status = put_class_extra(graph, type);
        }
    }
done:
    Py_XDECREF(module);
    clear_location(&location);
    return status;
}

/* A user's module gets here when the code does more with it than read one attribute, so any of
 * its names could be read. */
int walk_namespace(Graph *graph, PyObject *module)
{
    const State *state = graph->state;
    Origin origin = origin_of_module(graph, module);
    if (origin == ORIGIN_ERROR) {
        return -1;
    }
    if (origin >= ORIGIN_LIBRARY) {
        PyObject *name = PyModule_GetNameObject(module);
        int status = name == NULL ? -1 : put_name(graph, name, Py_None, 0);
        Py_XDECREF(name);
        return status;
    }
    graph->reaches_code = true;
    graph->unseen = true;
    if (note_opened(graph, module) < 0 || begin(graph, TAG_NAMESPACE, NODE_IDENTITY) < 0 ||
        put_value(graph, (PyObject *)Py_TYPE(module),
                  NAMED(STEP_ATTRIBUTE, state->name.__class__)) < 0) {
        return -1;
    }
    PyObject *names = names_in(graph, PyModule_GetDict(module));
    if (names == NULL) {
        return -1;
    }
    int status = put_attributes(graph, names, state->bound.module_marks);
    Py_DECREF(names);
    return status;
}
