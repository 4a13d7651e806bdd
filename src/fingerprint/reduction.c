#include "fingerprint/reduction.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"
#include "fingerprint/origins.h"
#include "fingerprint/views.h"

enum { PROTOCOL = 4 };

enum { CREATE, ARGUMENTS, STATE, LIST_ITEMS, DICT_ITEMS, STATE_SETTER, FIELD_COUNT };

/* Whether a state holds the object's attributes, whose order does not count, and not its data,
 * whose order may. */
static int holds_attributes(const State *state, PyObject *object, PyObject *dict)
{
    PyObject *setter, *own;
    if (optional_attribute((PyObject *)Py_TYPE(object), state->name.__setstate__, &setter) < 0) {
        return -1;
    }
    bool has_setter = setter != NULL;
    Py_XDECREF(setter);
    if (!has_setter) {
        return 1;
    }
    if (optional_attribute(object, state->name.__dict__, &own) < 0) {
        return -1;
    }
    bool all = own != NULL && PyDict_Check(own);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; all && PyDict_Next(dict, &at, &key, &value);) {
        all = PyUnicode_CheckExact(key) && PyDict_GetItem(own, key) != NULL;
    }
    Py_XDECREF(own);
    return all;
}

static int put_state_part(Graph *graph, PyObject *object, PyObject *part, PyObject *ignored)
{
    /* No state and no attributes are the same thing. */
    if (part == Py_None) {
        PyObject *empty = PyDict_New();
        int status = empty == NULL || put_number(graph, 'A') < 0
                         ? -1
                         : put_attributes(graph, empty, ignored);
        Py_XDECREF(empty);
        return status;
    }
    if (!PyDict_CheckExact(part)) {
        return put_number(graph, 'V') < 0 ? -1 : put_value(graph, part, HIDDEN);
    }
    int attributes = holds_attributes(graph->state, object, part);
    if (attributes < 0 || put_number(graph, attributes ? 'A' : 'K') < 0) {
        return -1;
    }
    PyObject *key, *value;
    for (Py_ssize_t at = 0; !attributes && PyDict_Next(part, &at, &key, &value);) {
        if (PyUnicode_CheckExact(key) && note_counted(graph, NAMED(STEP_ATTRIBUTE, key)) < 0) {
            return -1;
        }
    }
    return attributes ? put_attributes(graph, part, ignored) : put_items(graph, part, STEP_KEY);
}

/* With slots, the state is a pair: the __dict__ and the slots. */
static int put_state(Graph *graph, PyObject *object, PyObject *state, PyObject *ignored)
{
    if (!PyTuple_CheckExact(state) || PyTuple_GET_SIZE(state) != 2) {
        return put_state_part(graph, object, state, ignored);
    }
    if (put_number(graph, 'P') < 0 ||
        put_state_part(graph, object, PyTuple_GET_ITEM(state, 0), ignored) < 0) {
        return -1;
    }
    return put_state_part(graph, object, PyTuple_GET_ITEM(state, 1), ignored);
}

static int put_iterated(Graph *graph, PyObject *iterator, bool pairs)
{
    if (iterator == Py_None) {
        return put_number(graph, 0);
    }
    if (!PyIter_Check(iterator)) {
        PyErr_SetString(PyExc_TypeError, "its __reduce__ returned items that are not an iterator");
        return -1;
    }
    PyObject *items = PyList_New(0), *item;
    int status = items == NULL ? -1 : 0;
    while (status == 0 && (item = PyIter_Next(iterator)) != NULL) {
        status = PyList_Append(items, item) < 0 ? -1 : check_interrupt(graph);
        Py_DECREF(item);
    }
    PyObject *holder = node_at(graph, graph->current)->object;
    PyObject *viewed = PyErr_Occurred() ? NULL : in_place_of(graph, holder, items);
    if (viewed == NULL) {
        status = -1;
    } else {
        status = pairs ? put_pairs(graph, viewed, STEP_KEY) : put_sequence(graph, viewed);
    }
    Py_XDECREF(viewed);
    Py_XDECREF(items);
    return status;
}

static int put_constructor(Graph *graph, PyObject *object, PyObject *create, PyObject *arguments)
{
    bool usual = create == graph->state->new_object && PyTuple_GET_SIZE(arguments) == 1 &&
                 PyTuple_GET_ITEM(arguments, 0) == (PyObject *)Py_TYPE(object);
    if (put_number(graph, usual) < 0) {
        return -1;
    }
    if (usual) {
        return 0;
    }
    return put_value(graph, create, HIDDEN) < 0 ? -1 : put_value(graph, arguments, HIDDEN);
}

static int put_fields(Graph *graph, PyObject *object, PyObject *reduced, PyObject *ignored)
{
    Py_ssize_t count = PyTuple_Check(reduced) ? PyTuple_GET_SIZE(reduced) : 0;
    PyObject *fields[FIELD_COUNT];
    for (Py_ssize_t i = 0; i < FIELD_COUNT; i++) {
        fields[i] = i < count ? PyTuple_GET_ITEM(reduced, i) : Py_None;
    }
    if (count > FIELD_COUNT || !PyCallable_Check(fields[CREATE]) ||
        !PyTuple_Check(fields[ARGUMENTS])) {
        PyErr_SetString(PyExc_TypeError, "its __reduce__ returned neither a name nor a callable, "
                                         "its arguments and up to four more items");
        return -1;
    }
    if (put_constructor(graph, object, fields[CREATE], fields[ARGUMENTS]) < 0 ||
        put_state(graph, object, fields[STATE], ignored) < 0 ||
        put_iterated(graph, fields[LIST_ITEMS], false) < 0 ||
        put_iterated(graph, fields[DICT_ITEMS], true) < 0) {
        return -1;
    }
    return put_value(graph, fields[STATE_SETTER], HIDDEN);
}

/* An object that goes by a global name is more than that name if it is the user's. */
static int put_global(Graph *graph, PyObject *object, PyObject *name, PyObject *ignored)
{
    PyObject *module;
    if (optional_attribute(object, graph->state->name.__module__, &module) < 0) {
        return -1;
    }
    Origin origin = module == NULL ? ORIGIN_LIBRARY : origin_of_module(graph, module);
    int status =
        origin == ORIGIN_ERROR || put_number(graph, 'G') < 0 ? -1 : put_value(graph, name, HIDDEN);
    graph->unseen = true;
    if (status == 0 && origin < ORIGIN_LIBRARY) {
        status = put_own_attributes(graph, object, ignored);
    } else if (status == 0) {
        status = put_value(graph, module == NULL ? Py_None : module, HIDDEN);
    }
    Py_XDECREF(module);
    return status;
}

int put_reduction(Graph *graph, PyObject *object, const Plan *plan)
{
    PyObject *protocol = PyLong_FromLong(PROTOCOL);
    PyObject *reduced =
        plan->function != Py_None
            ? PyObject_CallOneArg(plan->function, object)
            : PyObject_CallMethodOneArg(object, graph->state->name.__reduce_ex__, protocol);
    Py_DECREF(protocol);
    if (reduced == NULL) {
        graph->refused = true;
        return -1;
    }
    int status = PyUnicode_Check(reduced) ? put_global(graph, object, reduced, plan->ignored)
                                          : put_fields(graph, object, reduced, plan->ignored);
    Py_DECREF(reduced);
    return status;
}
