#include "fingerprint/objects.h"

#include "fingerprint/arrays.h"
#include "fingerprint/attributes.h"
#include "fingerprint/data.h"
#include "fingerprint/modules.h"
#include "fingerprint/reduction.h"
#include "fingerprint/tensors.h"

/* Plans last for one walk, as classes and registrations change. They are keyed by address, since
 * a metaclass can redefine equality. The entry keeps the class alive. */
static PyObject *plan_entry(Graph *graph, PyObject *type)
{
    if (graph->plans == NULL && (graph->plans = PyDict_New()) == NULL) {
        return NULL;
    }
    PyObject *key = PyLong_FromVoidPtr(type);
    PyObject *entry = key == NULL ? NULL : PyDict_GetItemWithError(graph->plans, key);
    if (entry == NULL && !PyErr_Occurred()) {
        PyObject *made = Py_BuildValue(
            "NO", PyObject_CallMethodOneArg(graph->walk, graph->state->name.plan_for, type), type);
        entry = made == NULL || PyDict_SetItem(graph->plans, key, made) < 0 ? NULL : made;
        Py_XDECREF(made);
    }
    Py_XDECREF(key);
    return entry == NULL ? NULL : PyTuple_GET_ITEM(entry, 0);
}

static int find_plan(Graph *graph, PyObject *object, Plan *plan)
{
    PyObject *entry = plan_entry(graph, (PyObject *)Py_TYPE(object));
    if (entry == NULL) {
        return -1;
    }
    *plan = (Plan){
        .method = (Method)PyLong_AsLong(PyTuple_GET_ITEM(entry, 0)),
        .function = PyTuple_GET_ITEM(entry, 1),
        .ignored = PyTuple_GET_ITEM(entry, 2),
        .type = PyTuple_GET_ITEM(entry, 3),
        .sharing = PyTuple_GET_ITEM(entry, 4) == Py_True ? NODE_VALUE : NODE_IDENTITY,
        .extra = PyTuple_GET_ITEM(entry, 5),
        .is_process = PyTuple_GET_ITEM(entry, 6),
        .is_extra_unseen = PyTuple_GET_ITEM(entry, 7) == Py_True,
        .is_named_by_user = PyTuple_GET_ITEM(entry, 8) == Py_True,
    };
    return 0;
}

static int note_unslotted(Graph *graph, PyTypeObject *type)
{
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ||
        PyDict_GetItem(type->tp_dict, graph->state->name.__slotnames__) != NULL) {
        return 0;
    }
    Py_ssize_t count = graph->unslotted == NULL ? 0 : PyList_GET_SIZE(graph->unslotted);
    bool noted = count > 0 && PyList_GET_ITEM(graph->unslotted, count - 1) == (PyObject *)type;
    return noted ? 0 : append_new(&graph->unslotted, Py_NewRef(type));
}

void restore_classes(Graph *graph)
{
    PyObject *name = graph->state->name.__slotnames__;
    for (Py_ssize_t i = 0; graph->unslotted != NULL && i < PyList_GET_SIZE(graph->unslotted); i++) {
        PyTypeObject *type = (PyTypeObject *)PyList_GET_ITEM(graph->unslotted, i);
        if (PyDict_GetItem(type->tp_dict, name) != NULL) {
            (void)PyDict_DelItem(type->tp_dict, name);
            PyType_Modified(type);
        }
    }
}

static int read_stream(Data *data, PyObject *object)
{
    Plan plan;
    if (find_plan(data_graph(data), object, &plan) < 0) {
        return -1;
    }
    PyObject *pieces = PyObject_CallOneArg(plan.function, object);
    PyObject *iterator = pieces == NULL ? NULL : PyObject_GetIter(pieces), *piece;
    int status = iterator == NULL ? -1 : 0;
    while (status == 0 && (piece = PyIter_Next(iterator)) != NULL) {
        Py_buffer view;
        status = PyObject_GetBuffer(piece, &view, PyBUF_SIMPLE);
        if (status == 0) {
            uint64_t size = (uint64_t)view.len;
            status =
                data_piece(data, &size, sizeof size) < 0 ? -1 : data_piece(data, view.buf, size);
            PyBuffer_Release(&view);
        }
        Py_DECREF(piece);
    }
    Py_XDECREF(iterator);
    Py_XDECREF(pieces);
    return PyErr_Occurred() ? -1 : status;
}

static int put_planned_attributes(Graph *graph, PyObject *object, const Plan *plan)
{
    PyObject *dict = plan->function == Py_None ? PyObject_GenericGetDict(object, NULL)
                                               : PyObject_CallOneArg(plan->function, object);
    if (dict == NULL) {
        return -1;
    }
    int status = plan->method == PLAN_MODULE ? put_module_attributes(graph, dict, plan->ignored)
                                             : put_attributes(graph, dict, plan->ignored);
    Py_DECREF(dict);
    return status;
}

static int put_planned_extra(Graph *graph, PyObject *object, const Plan *plan)
{
    if (plan->extra == Py_None) {
        return 0;
    }
    graph->unseen = plan->is_extra_unseen;
    int status =
        put_extra(graph, PyObject_CallFunctionObjArgs(plan->extra, object, graph->walk, NULL));
    graph->unseen = false;
    return status;
}

/* The environment and the global random generators count by type until surroundings.c has found
 * out whether Datasets' own hash would have read them. 1 if `object` was written so. */
static int defer_process_state(Graph *graph, PyObject *object, const Plan *plan)
{
    if (plan->is_process == Py_None || node_at(graph, graph->current)->reach == REACH_DIRECT) {
        return 0;
    }
    int found = truth_of(PyObject_CallOneArg(plan->is_process, object));
    if (found <= 0) {
        return found;
    }
    if (buffer_add(&graph->deferred, &graph->current, sizeof graph->current) < 0 ||
        begin(graph, TAG_IGNORED, NODE_VALUE) < 0 || put_value(graph, plan->type, HIDDEN) < 0) {
        return -1;
    }
    return 1;
}

int walk_object(Graph *graph, PyObject *object)
{
    static const Tag tags[] = {
        [PLAN_REDUCE] = TAG_OBJECT, [PLAN_STATE] = TAG_OBJECT,  [PLAN_ATTRIBUTES] = TAG_OBJECT,
        [PLAN_MODULE] = TAG_MODULE, [PLAN_TENSOR] = TAG_TENSOR, [PLAN_ARRAY] = TAG_ARRAY,
        [PLAN_STREAM] = TAG_STREAM,
    };
    Plan plan;
    if (find_plan(graph, object, &plan) < 0) {
        return -1;
    }
    if (plan.method == PLAN_IGNORE) {
        return begin(graph, TAG_IGNORED, NODE_VALUE) < 0 ? -1
                                                         : put_planned_extra(graph, object, &plan);
    }
    int deferred = defer_process_state(graph, object, &plan);
    if (deferred != 0) {
        return deferred < 0 ? -1 : 0;
    }
    /* Once the user has named the state, nothing on the class can stand in the way. */
    graph->unseen = plan.is_named_by_user;
    if (begin(graph, tags[plan.method], plan.sharing) < 0 || put_number(graph, plan.method) < 0 ||
        put_value(graph, plan.type, NAMED(STEP_ATTRIBUTE, graph->state->name.__class__)) < 0) {
        return -1;
    }
    graph->unseen = false;
    if (put_planned_extra(graph, object, &plan) < 0) {
        return -1;
    }
    if (plan.method == PLAN_TENSOR) {
        return put_tensor(graph, object, plan.ignored);
    }
    if (plan.method == PLAN_ARRAY) {
        return put_array(graph, object);
    }
    if (plan.method == PLAN_STREAM) {
        return put_data(graph, read_stream);
    }
    if (note_unslotted(graph, Py_TYPE(object)) < 0) {
        return -1;
    }
    if (plan.method == PLAN_STATE) {
        PyObject *state = PyObject_CallOneArg(plan.function, object);
        if (state == object) {
            PyErr_SetString(PyExc_ValueError, "the state named for it is the object itself");
            Py_CLEAR(state);
        }
        return put_new(graph, state, HIDDEN);
    }
    return plan.method == PLAN_REDUCE ? put_reduction(graph, object, &plan)
                                      : put_planned_attributes(graph, object, &plan);
}
