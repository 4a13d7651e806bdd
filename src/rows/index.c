#include "rows/index.h"

#include "fingerprint/buffer.h"

/* A key is a digest already, so its first word serves as its hash. */
typedef struct {
    uint64_t words[2];
} Key;

enum { NONE = -1, CLAIMED = -2 };

/* For `count` keys, `links` has that many heads of chains, and then the successor of each key. */
typedef struct {
    const Key *keys;
    int32_t *heads, *next;
    size_t count;
} Index;

static int open_index(Index *index, const Py_buffer *keys, const Py_buffer *links)
{
    size_t count = (size_t)keys->len / sizeof(Key);
    if (count == 0 || count > INT32_MAX || (size_t)links->len != 2 * count * sizeof(int32_t)) {
        PyErr_SetString(PyExc_ValueError, "the links do not fit the keys");
        return -1;
    }
    *index = (Index){keys->buf, links->buf, (int32_t *)links->buf + count, count};
    return 0;
}

static PyObject *index_keys(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer keys, links;
    if (!PyArg_ParseTuple(args, "y*w*:index_keys", &keys, &links)) {
        return NULL;
    }
    Index index;
    int status = open_index(&index, &keys, &links);
    if (status == 0) {
        memset(index.heads, NONE, index.count * sizeof(int32_t));
        for (size_t unit = index.count; unit-- > 0;) {
            int32_t *head = &index.heads[index.keys[unit].words[0] % index.count];
            index.next[unit] = *head;
            *head = (int32_t)unit;
        }
    }
    PyBuffer_Release(&keys);
    PyBuffer_Release(&links);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

/* A unit that has its match leaves its chain, so that many equal rows cost no more than others. */
static int claim(const Index *index, int32_t *outputs, Key key, int32_t place, Buffer *found)
{
    int32_t *link = &index->heads[key.words[0] % index->count];
    while (*link >= 0 && (size_t)*link < index->count) {
        int32_t unit = *link;
        if (outputs[unit] >= 0) {
            *link = index->next[unit];
            continue;
        }
        if (memcmp(&index->keys[unit], &key, sizeof key) == 0) {
            if (outputs[unit] == CLAIMED) { /* by an equal key that came earlier */
                break;
            }
            int32_t pair[] = {unit, place};
            if (buffer_add(found, pair, sizeof pair) < 0) {
                return -1;
            }
            outputs[unit] = CLAIMED;
        }
        link = &index->next[unit];
    }
    return 0;
}

static Key key_at(const Py_buffer *stored, size_t place)
{
    Key key;
    memcpy(&key, (const char *)stored->buf + (place * sizeof key), sizeof key);
    return key;
}

/* A large index misses the CPU's cache at every step, so later keys' chains are asked for early. */
static void prefetch(const Index *index, const int32_t *outputs, Key sooner, Key later)
{
#ifdef __GNUC__
    int32_t unit = index->heads[sooner.words[0] % index->count];
    if (unit >= 0 && (size_t)unit < index->count) {
        __builtin_prefetch(&index->keys[unit]);
        __builtin_prefetch(&index->next[unit]);
        __builtin_prefetch(&outputs[unit]);
    }
    __builtin_prefetch(&index->heads[later.words[0] % index->count]);
#endif
}

static PyObject *match_all(const Index *index, int32_t *outputs, const Py_buffer *stored)
{
    enum { SOONER = 8, LATER = 16 };
    Buffer found = {0};
    int status = 0;
    size_t count = Py_MIN((size_t)stored->len / sizeof(Key), INT32_MAX);
    for (size_t i = 0; status == 0 && i < count; i++) {
        if (i + LATER < count) {
            prefetch(index, outputs, key_at(stored, i + SOONER), key_at(stored, i + LATER));
        }
        status = claim(index, outputs, key_at(stored, i), (int32_t)i, &found);
    }
    for (size_t i = 0; i < BUFFER_COUNT(found, int32_t); i += 2) {
        outputs[BUFFER_ITEMS(found, int32_t)[i]] = NONE;
    }
    PyObject *pairs =
        status < 0 ? NULL : PyBytes_FromStringAndSize((char *)found.data, (Py_ssize_t)found.size);
    buffer_free(&found);
    return pairs;
}

static PyObject *match_keys(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer keys, links, outputs, stored;
    if (!PyArg_ParseTuple(args, "y*w*w*y*:match_keys", &keys, &links, &outputs, &stored)) {
        return NULL;
    }
    Index index;
    PyObject *pairs = NULL;
    if (open_index(&index, &keys, &links) == 0) {
        pairs = (size_t)outputs.len == index.count * sizeof(int32_t)
                    ? match_all(&index, outputs.buf, &stored)
                    : PyErr_Format(PyExc_ValueError, "the outputs do not fit the keys");
    }
    PyBuffer_Release(&keys);
    PyBuffer_Release(&links);
    PyBuffer_Release(&outputs);
    PyBuffer_Release(&stored);
    return pairs;
}

PyMethodDef index_methods[] = {
    {"index_keys", index_keys, METH_VARARGS, NULL},
    {"match_keys", match_keys, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
