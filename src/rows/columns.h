/* Reads an array that is exported through Arrow's C data interface. */
#ifndef COMPILED_PICKLE_ROWS_COLUMNS_H
#define COMPILED_PICKLE_ROWS_COLUMNS_H

#include "fingerprint/buffer.h"

typedef enum { NULLS, BITS, FIXED, TEXT, VIEWS, LIST, FIXED_LIST, STRUCT, DICTIONARY } Layout;

typedef struct Column {
    const struct ArrowArray *array;
    Layout layout;
    int64_t width; /* of a value, an offset or an index in bytes, or of a fixed list in items */
    int64_t child_count;
    struct Column *children; /* a dictionary's values are its one child */
} Column;

/* Takes the two capsules of `__arrow_c_array__`, which must outlive the column. `column` starts
 * zeroed, and is closed whatever this returns. Sets TypeError for a layout that is not listed. */
int open_column(Column *column, PyObject *schema, PyObject *array);
void close_column(Column *column);

/* Appends bytes that depend on the value alone, and not on where or beside what it is stored. */
int encode_value(Buffer *buffer, const Column *column, int64_t index);

#endif
