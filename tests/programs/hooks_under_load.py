"""Opens files through native code from many threads and forks, while runs begin and end.

Prints what a caller of the hooks sees, and whether the pages that were read-only still are.
"""

import ctypes
import errno
import os
import subprocess
import threading

import compiled_pickle  # noqa: F401
import joblib
import torch

SOURCE = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int first_byte(const char *folder, const char *name) {
    int parent = open(folder, O_PATH), file = openat(parent, name, O_RDONLY);
    unsigned char byte = 0;
    int found = file >= 0 && read(file, &byte, 1) == 1 ? byte : -1;
    if (file >= 0) close(file);
    close(parent);
    return found;
}
int create(const char *path) { return close(open(path, O_WRONLY | O_CREAT, 0604)); }
int fails(const char *path) { struct stat status; return stat(path, &status) + !fopen(path, "r"); }
"""


def library(name, *flags):
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", *flags, "-o", name, "-xc", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True, env={"PATH": os.environ["PATH"]})
    return os.path.abspath(name)


def protections():
    with open("/proc/self/maps") as lines:
        return [line.split()[:2] for line in lines if line.rstrip().endswith("now.so")]


PATHS = [
    library("lazy.so", "-Wl,-z,lazy"),
    library("now.so", "-Wl,-z,now,-z,relro", "-fno-plt", "-O2", "-D_FORTIFY_SOURCE=2"),
]
early = ctypes.CDLL(PATHS[1], use_errno=True)
before, is_done = protections(), threading.Event()
os.mkdir("data")


def churn():
    while not is_done.is_set():
        early.fails(b"/proc/none")


@joblib.Memory("cache", verbose=0).cache
def total(x, path):
    reader = ctypes.CDLL(path)
    children = []
    for index in range(4):
        if (child := os.fork()) == 0:
            os._exit(reader.first_byte(b"data", b"%d" % index))
        children.append(child)
    return sum(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children)


threads = [threading.Thread(target=churn) for _ in range(3)]
for thread in threads:
    thread.start()
totals = []
for values in ([1, 1, 1, 1], [1, 1, 1, 5], [2, 1, 1, 5]):
    for index, value in enumerate(values):
        with open(f"data/{index}", "wb") as file:
            file.write(bytes([value]))
    totals += [total(torch.ones(1), path) for path in PATHS]
is_done.set()
for thread in threads:
    thread.join()
os.umask(0)
early.create(b"made")
early.fails(b"data/0/none")
print(totals, total.check_call_in_cache(torch.ones(1), PATHS[0]), protections() == before)
print(errno.errorcode[ctypes.get_errno()], oct(os.stat("made").st_mode & 0o777))
