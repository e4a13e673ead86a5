"""A `DoubleWord` that version 0.1.0 pickled names its class `safenum._faces.double_word`."""

import sys

import safenum

sys.modules[f"{__name__}.double_word"] = safenum
