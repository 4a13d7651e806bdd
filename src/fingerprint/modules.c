#include "fingerprint/modules.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"

static Role role_of(const Graph *graph, PyObject *name)
{
    PyObject *role = PyDict_GetItem(graph->state->bound.module_roles, name);
    return role == NULL ? ROLE_NONE : (Role)PyLong_AsLong(role);
}

static int keep_attribute(Graph *graph, Attribute attribute, void *ignored)
{
    Role role = role_of(graph, attribute.name);
    if (role == ROLE_NONE) {
        return keep_unless_ignored(graph, attribute, ignored);
    }
    return role == ROLE_IGNORED ? 0 : PyObject_IsTrue(attribute.value);
}

static int put_attribute(Graph *graph, Attribute attribute)
{
    return role_of(graph, attribute.name) == ROLE_MEMBERS
               ? put_items(graph, attribute.value, STEP_ATTRIBUTE)
               : put_plain_attribute(graph, attribute);
}

/* Hook tables are OrderedDicts, and nearly always empty. */
static bool has_hooks(const Graph *graph, PyObject *dict)
{
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Check(dict) && PyDict_Next(dict, &at, &name, &value);) {
        if (PyDict_Check(value) && PyDict_GET_SIZE(value) > 0 &&
            role_of(graph, name) == ROLE_HOOKS) {
            return true;
        }
    }
    return false;
}

int put_module_attributes(Graph *graph, PyObject *dict, PyObject *ignored)
{
    PyObject *attributes = has_hooks(graph, dict)
                               ? PyObject_CallOneArg(graph->state->bound.with_plain_hooks, dict)
                               : Py_NewRef(dict);
    int status = attributes == NULL
                     ? -1
                     : put_filtered(graph, attributes, keep_attribute, ignored, put_attribute);
    Py_XDECREF(attributes);
    return status;
}
