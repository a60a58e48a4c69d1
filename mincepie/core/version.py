"""The package's version and location."""

import os

VERSION = "0.1.0.dev0"
# Both are derived from `__name__`, so they stay correct at any depth in the package.
PACKAGE_NAME = __name__.partition(".")[0]
PACKAGE_DIRECTORY = __file__.rsplit(os.sep, __name__.count("."))[0]
