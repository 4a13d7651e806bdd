#include "fingerprint/attributes.h"

#include "fingerprint/wrappers.h"
#include "fingerprint/views.h"

static int compare_names(const void *left, const void *right)
{
    return PyUnicode_Compare(((const Attribute *)left)->name, ((const Attribute *)right)->name);
}

/* Holds new references to the attributes that it keeps, as a filter may run Python. */
static int collect(Graph *graph, PyObject *dict, AttributeFilter keep, void *context, Buffer *kept)
{
    Attribute attribute;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &attribute.name, &attribute.value);) {
        if (!PyUnicode_Check(attribute.name)) {
            PyErr_SetString(PyExc_TypeError, "it has an attribute whose name is not a str");
            return -1;
        }
        Py_INCREF(attribute.name);
        Py_INCREF(attribute.value);
        int status = keep(graph, attribute, context);
        if (status > 0 && buffer_add(kept, &attribute, sizeof attribute) < 0) {
            status = -1;
        }
        if (status <= 0) {
            Py_DECREF(attribute.name);
            Py_DECREF(attribute.value);
        }
        if (status < 0) {
            return -1;
        }
    }
    return 0;
}

/* A new reference to those of the current node's attributes that count in this walk. */
static PyObject *in_view(const Graph *graph, PyObject *dict)
{
    if (!PyDict_Check(dict)) {
        return PyErr_Format(PyExc_TypeError, "its attributes are a %s, not a dict",
                            Py_TYPE(dict)->tp_name);
    }
    PyObject *earlier = in_place_of(graph, node_at(graph, graph->current)->object, dict);
    if (earlier == NULL) {
        return NULL;
    }
    PyObject *kept = without_omitted(graph, earlier, STEP_ATTRIBUTE);
    Py_DECREF(earlier);
    return kept;
}

int put_filtered(Graph *graph, PyObject *dict, AttributeFilter keep, void *context,
                 AttributeWriter write)
{
    PyObject *viewed = in_view(graph, dict);
    if (viewed == NULL) {
        return -1;
    }
    Buffer kept = {0};
    int status = collect(graph, viewed, keep, context, &kept);
    Py_DECREF(viewed);
    Attribute *attributes = BUFFER_ITEMS(kept, Attribute);
    size_t count = BUFFER_COUNT(kept, Attribute);
    if (status == 0) {
        status = put_number(graph, count);
    }
    if (count > 1) {
        qsort(attributes, count, sizeof *attributes, compare_names);
    }
    for (size_t i = 0; i < count; i++) {
        if (status == 0) {
            status =
                put_value(graph, attributes[i].name, HIDDEN) < 0 ? -1 : write(graph, attributes[i]);
        }
        Py_DECREF(attributes[i].name);
        Py_DECREF(attributes[i].value);
    }
    buffer_free(&kept);
    return status;
}

int put_plain_attribute(Graph *graph, Attribute attribute)
{
    return put_value(graph, attribute.value, NAMED(STEP_ATTRIBUTE, attribute.name));
}

/* After `m.forward = torch.compile(m.forward)` or `m.compile()`, m is still the same program. */
static int is_own_method(Graph *graph, Attribute attribute)
{
    const State *state = graph->state;
    PyObject *owner = node_at(graph, graph->current)->object;
    PyObject *method = under_uncounted_wrapper(graph, attribute.value), *inherited = NULL;
    int status = method == NULL ? -1 : 0;
    if (method != NULL && PyMethod_Check(method) && PyMethod_GET_SELF(method) == owner) {
        bool in_place = PyUnicode_Compare(attribute.name, state->bound.in_place_name) == 0;
        status = optional_attribute((PyObject *)Py_TYPE(owner),
                                    in_place ? state->bound.call_name : attribute.name, &inherited);
        if (status == 0) {
            status = inherited == PyMethod_GET_FUNCTION(method);
        }
    }
    Py_XDECREF(inherited);
    Py_XDECREF(method);
    return status;
}

int keep_unless_ignored(Graph *graph, Attribute attribute, void *ignored)
{
    int drop = PySet_GET_SIZE(ignored) == 0 ? 0 : PySet_Contains(ignored, attribute.name);
    /* update_wrapper copies a compiled function's marks onto any object that decorates it. */
    if (drop == 0 && PyFunction_Check(attribute.value)) {
        drop = PySet_Contains(graph->state->bound.function_marks, attribute.name);
    }
    if (drop == 0 && (PyFunction_Check(attribute.value) || PyMethod_Check(attribute.value))) {
        drop = is_own_method(graph, attribute);
    }
    return drop < 0 ? -1 : !drop;
}

int put_attributes(Graph *graph, PyObject *dict, PyObject *ignored)
{
    return put_filtered(graph, dict, keep_unless_ignored, ignored, put_plain_attribute);
}

static int keep_any(Graph *Py_UNUSED(graph), Attribute Py_UNUSED(attribute),
                    void *Py_UNUSED(context))
{
    return 1;
}

int put_extra(Graph *graph, PyObject *extra)
{
    if (extra == NULL) {
        return -1;
    }
    PyObject *viewed = extra == Py_None ? PyDict_New() : in_view(graph, extra);
    Py_DECREF(extra);
    if (viewed == NULL) {
        return -1;
    }
    int status = 0;
    if (PyDict_GET_SIZE(viewed) > 0) {
        status = put_extension(graph) < 0
                     ? -1
                     : put_filtered(graph, viewed, keep_any, NULL, put_plain_attribute);
    }
    Py_DECREF(viewed);
    return status;
}

int put_own_attributes(Graph *graph, PyObject *object, PyObject *ignored)
{
    PyObject *dict;
    if (optional_attribute(object, graph->state->name.__dict__, &dict) < 0) {
        return -1;
    }
    int status = dict == NULL ? put_number(graph, 0) : put_attributes(graph, dict, ignored);
    Py_XDECREF(dict);
    return status;
}
