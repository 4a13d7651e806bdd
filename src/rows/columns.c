#include "rows/columns.h"

/* The leading fields of the interface's two structs, whose order Arrow's ABI fixes. */
struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
};

enum { MAX_DEPTH = 64, VIEW_SIZE = 16, LONGEST_INLINE_VIEW = 12 };

/* By the start of a format. A width of -1 is given after its colon. */
static const struct {
    const char *prefix;
    Layout layout;
    int64_t width;
} FORMATS[] = {
    {"n", NULLS, 0},   {"b", BITS, 0},    {"c", FIXED, 1},   {"C", FIXED, 1},
    {"s", FIXED, 2},   {"S", FIXED, 2},   {"e", FIXED, 2},   {"i", FIXED, 4},
    {"I", FIXED, 4},   {"f", FIXED, 4},   {"l", FIXED, 8},   {"L", FIXED, 8},
    {"g", FIXED, 8},   {"tdD", FIXED, 4}, {"tts", FIXED, 4}, {"ttm", FIXED, 4},
    {"tdm", FIXED, 8}, {"ttu", FIXED, 8}, {"ttn", FIXED, 8}, {"ts", FIXED, 8},
    {"tD", FIXED, 8},  {"d:", FIXED, 16}, {"w:", FIXED, -1}, {"u", TEXT, 4},
    {"z", TEXT, 4},    {"U", TEXT, 8},    {"Z", TEXT, 8},    {"v", VIEWS, 0},
    {"+l", LIST, 4},   {"+m", LIST, 4},   {"+L", LIST, 8},   {"+w:", FIXED_LIST, -1},
    {"+s", STRUCT, 0},
};

static int read_format(Column *column, const char *format)
{
    for (size_t i = 0; i < sizeof FORMATS / sizeof FORMATS[0]; i++) {
        size_t size = strlen(FORMATS[i].prefix);
        if (strncmp(format, FORMATS[i].prefix, size) != 0) {
            continue;
        }
        column->layout = FORMATS[i].layout;
        column->width = FORMATS[i].width < 0 ? strtoll(format + size, NULL, 10) : FORMATS[i].width;
        const char *last = strrchr(format, ',');
        if (format[0] == 'd' && last != strchr(format, ',')) { /* precision, scale and bits */
            column->width = strtoll(last + 1, NULL, 10) / 8;
        }
        return 0;
    }
    PyErr_Format(PyExc_TypeError, "a column has Arrow's format %s", format);
    return -1;
}

static int describe(Column *column, const struct ArrowSchema *schema,
                    const struct ArrowArray *array, int depth)
{
    column->array = array;
    if (depth > MAX_DEPTH) {
        PyErr_Format(PyExc_TypeError, "a column is nested over %d deep", MAX_DEPTH);
        return -1;
    }
    if (read_format(column, schema->format) < 0) {
        return -1;
    }
    bool has_dictionary = schema->dictionary != NULL;
    column->layout = has_dictionary ? DICTIONARY : column->layout;
    int64_t count = has_dictionary ? 1 : schema->n_children;
    if ((column->children = PyMem_Calloc((size_t)count, sizeof(Column))) == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    column->child_count = count;
    for (int64_t i = 0; i < count; i++) {
        if (describe(&column->children[i],
                     has_dictionary ? schema->dictionary : schema->children[i],
                     has_dictionary ? array->dictionary : array->children[i], depth + 1) < 0) {
            return -1;
        }
    }
    return 0;
}

int open_column(Column *column, PyObject *schema, PyObject *array)
{
    const struct ArrowSchema *type = PyCapsule_GetPointer(schema, "arrow_schema");
    const struct ArrowArray *data = type ? PyCapsule_GetPointer(array, "arrow_array") : NULL;
    return data == NULL ? -1 : describe(column, type, data, 0);
}

void close_column(Column *column)
{
    for (int64_t i = 0; i < column->child_count; i++) {
        close_column(&column->children[i]);
    }
    PyMem_Free(column->children);
}

static const uint8_t *bytes_of(const Column *column, int64_t buffer)
{
    return column->array->buffers[buffer];
}

static bool bit_at(const uint8_t *bits, int64_t at)
{
    return (bits[at / 8] >> (at % 8) & 1) != 0;
}

static bool may_have_nulls(const Column *column)
{
    return column->array->null_count != 0 && bytes_of(column, 0) != NULL;
}

/* An offset or a dictionary's index. A valid one is not negative. */
static int64_t number_at(const uint8_t *numbers, int64_t width, int64_t at)
{
    union {
        uint8_t one;
        uint16_t two;
        uint32_t four;
        int64_t eight;
    } number = {.eight = 0};
    memcpy(&number, numbers + (at * width), (size_t)width);
    if (width <= 2) {
        return width == 1 ? number.one : number.two;
    }
    return width == 4 ? number.four : number.eight;
}

static int check_range(const Column *column, int64_t start, int64_t count)
{
    if (start < 0 || count < 0 || start > column->array->length - count) {
        PyErr_SetString(PyExc_IndexError, "a row lies outside its column");
        return -1;
    }
    return 0;
}

static int encode_bytes(Buffer *buffer, const uint8_t *bytes, int64_t start, int64_t size)
{
    if (buffer_add_number(buffer, (uint64_t)size) < 0) {
        return -1;
    }
    return size > 0 ? buffer_add(buffer, bytes + start, (size_t)size) : 0;
}

static int encode_view(Buffer *buffer, const Column *column, int64_t at)
{
    const uint8_t *view = bytes_of(column, 1) + (at * VIEW_SIZE);
    int64_t size = number_at(view, 4, 0);
    if (size <= LONGEST_INLINE_VIEW) {
        return encode_bytes(buffer, view, 4, size);
    }
    const uint8_t *data = bytes_of(column, 2 + number_at(view, 4, 2));
    return encode_bytes(buffer, data, number_at(view, 4, 3), size);
}

static int encode_items(Buffer *buffer, const Column *items, int64_t start, int64_t count)
{
    if (check_range(items, start, count) < 0 || buffer_add_number(buffer, (uint64_t)count) < 0) {
        return -1;
    }
    int64_t first = items->array->offset + start;
    bool is_dense = items->layout == FIXED;
    for (int64_t i = 0; is_dense && may_have_nulls(items) && i < count; i++) {
        is_dense = bit_at(bytes_of(items, 0), first + i);
    }
    int status = buffer_add_byte(buffer, is_dense);
    if (status == 0 && is_dense) {
        return encode_bytes(buffer, bytes_of(items, 1), first * items->width, count * items->width);
    }
    for (int64_t i = 0; status == 0 && i < count; i++) {
        status = encode_value(buffer, items, start + i);
    }
    return status;
}

static int encode_present(Buffer *buffer, const Column *column, int64_t at)
{
    int64_t width = column->width;
    if (column->layout == TEXT || column->layout == LIST) {
        int64_t start = number_at(bytes_of(column, 1), width, at);
        int64_t size = number_at(bytes_of(column, 1), width, at + 1) - start;
        return column->layout == TEXT ? encode_bytes(buffer, bytes_of(column, 2), start, size)
                                      : encode_items(buffer, column->children, start, size);
    }
    int status = 0;
    switch (column->layout) {
    case BITS:
        return buffer_add_byte(buffer, bit_at(bytes_of(column, 1), at));
    case FIXED:
        return encode_bytes(buffer, bytes_of(column, 1), at * width, width);
    case VIEWS:
        return encode_view(buffer, column, at);
    case FIXED_LIST:
        return encode_items(buffer, column->children, at * width, width);
    case DICTIONARY:
        return encode_value(buffer, column->children, number_at(bytes_of(column, 1), width, at));
    default:
        for (int64_t i = 0; status == 0 && i < column->child_count; i++) {
            status = encode_value(buffer, &column->children[i], at);
        }
        return status;
    }
}

int encode_value(Buffer *buffer, const Column *column, int64_t index)
{
    if (check_range(column, index, 1) < 0) {
        return -1;
    }
    int64_t at = column->array->offset + index;
    bool is_present =
        column->layout != NULLS && (!may_have_nulls(column) || bit_at(bytes_of(column, 0), at));
    if (buffer_add_byte(buffer, is_present) < 0) {
        return -1;
    }
    return is_present ? encode_present(buffer, column, at) : 0;
}
