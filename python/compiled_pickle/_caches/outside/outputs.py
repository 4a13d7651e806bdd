"""Has a run made again when the data files and folders that it saved are no longer as it left them.

A transform may save each embedding and return its path. If the cache alone never hits for it, the
program can rely on those files being written in each process.
"""

import os
from collections.abc import Iterable

from ... import _outside
from . import digests, inputs
from .inputs import Ignored, Inputs

#: Plain text is left out, as the files that a run writes are then mostly logs and markers.
_SUFFIXES = tuple(
    b"." + suffix
    for suffix in (
        b"pt pth ckpt bin safetensors onnx npy npz pkl pickle joblib h5 "
        b"json jsonl csv tsv yaml parquet arrow feather "
        b"png jpg jpeg webp tif tiff gif wav flac mp3 mp4"
    ).split()
)


def among(written: Iterable[bytes]) -> set[bytes]:
    return {path for path in written if path.lower().endswith(_SUFFIXES)}


def outside_of(cache: os.PathLike[str], saved: Iterable[bytes]) -> list[bytes]:
    """The cache writes files of its own while the run is watched."""
    folder = os.path.join(os.path.realpath(os.fsencode(cache)), b"")
    return [path for path in saved if not path.startswith(folder)]


def as_inputs(saved: Iterable[bytes]) -> Inputs:
    ignored = Ignored()
    paths = [path for path in saved if not ignored.path(path)]
    folder = digests.of_probe(_outside.PATH_FOLDER)
    found = {inputs.PROBE + path: folder for path in filter(os.path.isdir, paths)}
    found |= {inputs.FILE + path: value for path, value in digests.file_values(paths).items()}
    return found | ignored.inputs()
