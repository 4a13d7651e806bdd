"""Builds the C core, and the observer of outside inputs.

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


def extension(name: str, files: list[str]) -> Extension:
    return Extension(
        f"compiled_pickle.{name}",
        sources=[file for file in files if file.endswith(".c")],
        depends=[file for file in files if file.endswith(".h")],
        include_dirs=["src", numpy.get_include()],
        extra_compile_args=compile_flags,
        extra_link_args=link_flags,
        libraries=["dl"] if name == "_outside" and sys.platform == "linux" else [],
    )


everything = sorted(glob("src/**/*.[ch]", recursive=True))
outside = sorted(glob(os.path.join("src", "outside", "*.[ch]")))
extensions = [extension("_core", [file for file in everything if file not in outside])]
if os.name == "posix":
    extensions.append(extension("_outside", outside))

setup(ext_modules=extensions)
