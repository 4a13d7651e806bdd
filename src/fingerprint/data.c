#include "fingerprint/data.h"

#include "fingerprint/failures.h"
#include "fingerprint/memory.h"
#include "fingerprint/threads.h"

enum { CHUNK_SIZE = 4 * 1024 * 1024, MAX_ATTEMPTS = 5 };

/* A node whose chunks wait for the threads. */
typedef struct {
    PyObject *owner;
    size_t node, first_chunk, size;
} Waiting;

struct Data {
    Graph *graph;
    size_t node;
    bool in_place;
    bool may_move;  /* there are other threads: see memory.h */
    uint64_t size;  /* of the pieces so far */
    Buffer staged;  /* the last of them, at most a chunk */
    Buffer digests; /* of the chunks before that */
    Buffer chunks, waiting;
};

Graph *data_graph(const Data *data)
{
    return data->graph;
}

static uint8_t *slot_of(const Data *data, size_t index)
{
    const Node *node = node_at(data->graph, index);
    return data->graph->payloads.data + node->payload + node->payload_size - DATA_SLOT_SIZE;
}

/* The slot gets the size and the digest: that of the only chunk, else that of all their digests. */
static int fill_slot(const Data *data, size_t node, const uint8_t *digests, size_t digests_size,
                     uint64_t size)
{
    uint8_t *slot = slot_of(data, node);
    memcpy(slot + DIGEST_SIZE, &size, sizeof size);
    if (digests_size != DIGEST_SIZE) {
        return digest_of(data->graph->state, digests, digests_size, slot);
    }
    memcpy(slot, digests, DIGEST_SIZE);
    return 0;
}

int data_in_place(Data *data, PyObject *owner, const void *bytes, size_t size)
{
    data->in_place = true;
    if (size == 0 || (size < RELEASE_GIL_SIZE && !data->may_move)) {
        uint8_t digest[DIGEST_SIZE];
        return digest_of(data->graph->state, bytes, size, digest) < 0
                   ? -1
                   : fill_slot(data, data->node, digest, sizeof digest, size);
    }
    Waiting waiting = {owner, data->node, BUFFER_COUNT(data->chunks, Chunk), size};
    if (buffer_add(&data->waiting, &waiting, sizeof waiting) < 0) {
        return -1;
    }
    Py_INCREF(owner);
    for (size_t at = 0; at < size; at += CHUNK_SIZE) {
        Chunk chunk = {(const uint8_t *)bytes + at, Py_MIN(size - at, (size_t)CHUNK_SIZE), {0}};
        if (buffer_add(&data->chunks, &chunk, sizeof chunk) < 0) {
            return -1;
        }
    }
    return 0;
}

static int hash_staged(Data *data)
{
    uint8_t digest[DIGEST_SIZE];
    if (digest_of(data->graph->state, data->staged.data, data->staged.size, digest) < 0 ||
        check_interrupt(data->graph) < 0) {
        return -1;
    }
    data->staged.size = 0;
    return buffer_add(&data->digests, digest, sizeof digest);
}

int data_piece(Data *data, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        if (data->staged.size == CHUNK_SIZE && hash_staged(data) < 0) {
            return -1;
        }
        size_t taken = Py_MIN(size - at, CHUNK_SIZE - data->staged.size);
        if (buffer_add(&data->staged, (const uint8_t *)bytes + at, taken) < 0) {
            return -1;
        }
        at += taken;
    }
    data->size += size;
    return 0;
}

static int read_node(Data *data, size_t index)
{
    const Node *node = node_at(data->graph, index);
    data->node = index;
    data->in_place = false;
    data->size = data->staged.size = data->digests.size = 0;
    if (node->read(data, node->object) < 0) {
        return fail_node(data->graph, index);
    }
    if (data->in_place) {
        return 0;
    }
    return hash_staged(data) < 0
               ? -1
               : fill_slot(data, index, data->digests.data, data->digests.size, data->size);
}

static int finish_waiting(Data *data, const Waiting *waiting)
{
    const Chunk *chunk = BUFFER_ITEMS(data->chunks, Chunk) + waiting->first_chunk;
    data->digests.size = 0;
    for (size_t at = 0; at < waiting->size; at += CHUNK_SIZE, chunk++) {
        if (buffer_add(&data->digests, chunk->digest, DIGEST_SIZE) < 0) {
            return -1;
        }
    }
    return fill_slot(data, waiting->node, data->digests.data, data->digests.size, waiting->size);
}

static bool has_data(const Graph *graph, const Node *node)
{
    return node->read != NULL && !(graph->has_orphans && node->reach == REACH_NONE);
}

/* Fills the slot from the Walk's `digests`. 0 if they lack the object. */
static int recall(const Data *data, size_t index)
{
    if (data->graph->digests == NULL) {
        return 0;
    }
    PyObject *address = PyLong_FromVoidPtr(node_at(data->graph, index)->object);
    PyObject *entry =
        address == NULL ? NULL : PyDict_GetItemWithError(data->graph->digests, address);
    Py_XDECREF(address);
    PyObject *object, *slot;
    if (entry == NULL || !PyArg_ParseTuple(entry, "OS", &object, &slot)) {
        return PyErr_Occurred() ? -1 : 0;
    }
    memcpy(slot_of(data, index), PyBytes_AS_STRING(slot),
           (size_t)Py_MIN(PyBytes_GET_SIZE(slot), (Py_ssize_t)DATA_SLOT_SIZE));
    return 1;
}

static int remember_all(const Data *data)
{
    const Graph *graph = data->graph;
    int status = 0;
    for (size_t i = 0; status == 0 && graph->digests != NULL && i < node_count(graph); i++) {
        const Node *node = node_at(graph, i);
        if (has_data(graph, node)) {
            PyObject *address = PyLong_FromVoidPtr(node->object);
            PyObject *entry =
                Py_BuildValue("Oy#", node->object, slot_of(data, i), (Py_ssize_t)DATA_SLOT_SIZE);
            status = address == NULL || entry == NULL
                         ? -1
                         : PyDict_SetItem(graph->digests, address, entry);
            Py_XDECREF(address);
            Py_XDECREF(entry);
        }
    }
    return status;
}

/* 1 if some memory was gone by the time that it was read. */
static int hash_once(Graph *graph)
{
    Data data = {.graph = graph, .may_move = has_other_threads()};
    int status = 0;
    for (size_t i = 0; status == 0 && i < node_count(graph); i++) {
        if (has_data(graph, node_at(graph, i))) {
            int known = PyErr_CheckSignals() < 0 ? -1 : recall(&data, i);
            status = known == 0 ? read_node(&data, i) : Py_MIN(known, 0);
        }
    }
    if (status == 0) {
        status = hash_chunks(graph->state, BUFFER_ITEMS(data.chunks, Chunk),
                             BUFFER_COUNT(data.chunks, Chunk), data.may_move);
    }
    for (size_t i = 0; i < BUFFER_COUNT(data.waiting, Waiting); i++) {
        Waiting *waiting = BUFFER_ITEMS(data.waiting, Waiting) + i;
        if (status == 0) {
            status = finish_waiting(&data, waiting);
        }
        Py_DECREF(waiting->owner);
    }
    buffer_free(&data.staged);
    buffer_free(&data.digests);
    buffer_free(&data.chunks);
    buffer_free(&data.waiting);
    return status == 0 ? remember_all(&data) : status;
}

int hash_data(Graph *graph)
{
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        int status = hash_once(graph);
        if (status <= 0) {
            return status;
        }
    }
    PyErr_Format(graph->state->fingerprint_error,
                 "cannot fingerprint this %s: another thread keeps moving its tensors",
                 Py_TYPE(node_at(graph, 0)->object)->tp_name);
    return -1;
}
