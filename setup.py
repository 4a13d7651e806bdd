"""Builds the C core.

COMPILED_PICKLE_STRICT=1 turns compiler warnings into errors, and COMPILED_PICKLE_SANITIZE=1
adds AddressSanitizer and UndefinedBehaviorSanitizer. Both are for development.
"""

import os
import sys
from glob import glob

import numpy
from setuptools import Extension, setup

compile_flags = ["/std:c11"] if sys.platform == "win32" else ["-std=c11", "-fvisibility=hidden"]
link_flags = []
if os.environ.get("COMPILED_PICKLE_STRICT") == "1":
    compile_flags += ["-Wall", "-Wextra", "-Werror"]
if os.environ.get("COMPILED_PICKLE_SANITIZE") == "1":
    link_flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_flags += [*link_flags, "-fno-omit-frame-pointer", "-fno-wrapv", "-O1", "-g"]

setup(
    ext_modules=[
        Extension(
            "compiled_pickle._core",
            sources=sorted(glob("src/**/*.c", recursive=True)),
            depends=sorted(glob("src/**/*.h", recursive=True)),
            include_dirs=["src", numpy.get_include()],
            extra_compile_args=compile_flags,
            extra_link_args=link_flags,
        )
    ]
)
