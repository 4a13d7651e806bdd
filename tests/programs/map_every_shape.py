"""Prints who computed the rows of the shapes that are named after the first argument. If that is
"True", the models have run before."""

import sys
import transforms

transforms.report(sys.argv[1] == "True", sys.argv[2:])
