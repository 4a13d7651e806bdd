"""The patches that note what a fingerprint could not read back later."""

from .._patching import Patch, Table

TABLE: Table = {
    "operators": [
        Patch(
            "torch:library.Library.impl",
            "Notes your operators' kernels for fingerprints, as torch does not give them back",
            wrap="torch_rules.operators:note_kernel",
            fails_safe=True,
        ),
    ],
    "onnxruntime": [
        Patch(
            "onnxruntime:InferenceSession.__init__",
            "Notes which state of its file a session has loaded",
            wrap="libraries.handles:create_session",
        ),
    ],
}
