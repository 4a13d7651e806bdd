/* Stamps and digests of files, and the check of a record's inputs against them. */
#ifndef COMPILED_PICKLE_OUTSIDE_FILES_H
#define COMPILED_PICKLE_OUTSIDE_FILES_H

#include "outside/state.h"

#include <sys/stat.h>

enum { DIGEST_SIZE = 16, PIECE_SIZE = 256 * 1024 };

/* A file with the same stamp has the same bytes. The change time is there because no program can
 * set it back, as `cp -p` does the modification time. */
typedef struct {
    int64_t size, modified, changed, inode;
} Stamp;

/* What a record holds of one input. A stamp of zeros matches no file. */
typedef struct {
    uint8_t digest[DIGEST_SIZE];
    Stamp stamp;
} Value;

typedef enum { PATH_MISSING, PATH_FILE, PATH_FOLDER, PATH_SPECIAL } PathType;

/* The first byte of an input's key, for the kinds that are checked without Python's help. */
enum { KIND_FILE = 'F', KIND_MADE = 'M', KIND_PROBE = 'P', KIND_FOLDER = 'D', KIND_OUTPUT = 'O' };

/* Follows links. Call with the GIL, which it lets go of meanwhile. */
PathType stamp_path(const char *path, Stamp *stamp);

PathType stamp_status(const struct stat *status, Stamp *stamp);

bool same_stamp(const Stamp *one, const Stamp *other);

/* File systems keep time in ticks, and a second write within one tick leaves the same stamp. This
 * is true only if the file last changed more than a tick before `moment`. */
bool changed_before(const Stamp *stamp, int64_t moment);

/* Linux sets a file's times when a page that is mapped becomes dirty, and not for further writes
 * until it has written that page back, which it does within about half a minute. So this is 1 for
 * a file that changed lately and that a process has mapped for writing, and -1 on error.
 * `*mapped` keeps the inodes of such files for the next call, and the caller releases it. */
int may_change_unstamped(const State *state, const Stamp *stamp, PyObject **mapped);

/* In nanoseconds, as in a stamp. */
int64_t time_now(void);

/* Reads until `wanted` bytes or the end. Negative on an error. Needs no GIL. */
Py_ssize_t read_piece(int file, char *piece, int64_t wanted);

int digest_memory(const State *state, const char *bytes, int64_t size, uint8_t digest[DIGEST_SIZE]);

/* Whether it is a tuple of bytes. If not, an exception is set. */
bool holds_bytes(PyObject *tuple);

/* Returns a new reference to the key of a file among a record's inputs. */
PyObject *file_key(PyObject *path);

extern PyMethodDef file_methods[];

#endif
