"""Which zmr this is, and where it is installed."""

import os

__version__ = "0.3.0.dev0"
PACKAGE_FOLDER = os.path.dirname(__file__)
