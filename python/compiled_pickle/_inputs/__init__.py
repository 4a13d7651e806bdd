"""What a cached run reads and writes outside its transform: files, variables and packages.

None of that is in a value's fingerprint. `collectors.py` gathers it during a run, and `inputs.py`
checks later whether it is all as it was.
"""

import time

#: When this package was imported, which stands for the start of the process.
IMPORT_TIME = time.time()
