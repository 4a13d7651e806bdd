"""Prints who computed each shape's rows. With the argument "True", the models have run before."""

import sys
import transforms

transforms.report(sys.argv[1] == "True")
