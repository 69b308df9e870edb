"""LightGBM's C library, called directly.

Its Python package imports SciPy, and scikit-learn where present, which costs a web worker
seconds at start and much of its memory.
"""

import ctypes
import weakref
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from sepsis_cds.models.errors import InputError
from sepsis_cds.models.timeline import Floats, Values

_FOLDER = Path(str(distribution("lightgbm").locate_file("lightgbm")))
_LIBRARY = ctypes.CDLL(str(next(_FOLDER.glob("*/lib_lightgbm.*"))))
_LIBRARY.LGBM_GetLastError.restype = ctypes.c_char_p

# From LightGBM's c_api.h.
_FLOAT32, _ROW_MAJOR, _FIRST_TREE, _ALL_TREES = 0, 1, 0, -1
_RAW_SCORE, _CONTRIBUTIONS = 1, 3
_ONE_THREAD = b"num_threads=1"  # OpenMP's pool does not survive a fork


class Booster:
    def __init__(self, text: str) -> None:
        self._handle, trees = ctypes.c_void_p(), ctypes.c_int()
        _check(
            _LIBRARY.LGBM_BoosterLoadModelFromString(
                text.encode(), ctypes.byref(trees), ctypes.byref(self._handle)
            )
        )
        weakref.finalize(self, _LIBRARY.LGBM_BoosterFree, self._handle).atexit = False
        self.feature_names = text.partition("feature_names=")[2].partition("\n")[0].split()

    def scores(self, rows: Values) -> Floats:
        return self._predict(rows, _RAW_SCORE, 1)[:, 0]

    def shap_values(self, row: Values) -> Floats:
        """What each feature adds to the score of the average training hour."""
        return self._predict(row[None], _CONTRIBUTIONS, len(self.feature_names) + 1)[0, :-1]

    def _predict(self, rows: Values, kind: int, width: int) -> Floats:
        rows = np.ascontiguousarray(rows, dtype=np.float32)
        result = np.empty((len(rows), width))
        _check(
            _LIBRARY.LGBM_BoosterPredictForMat(
                self._handle,
                ctypes.c_void_p(rows.ctypes.data),
                _FLOAT32,
                *rows.shape,
                _ROW_MAJOR,
                kind,
                _FIRST_TREE,
                _ALL_TREES,
                _ONE_THREAD,
                ctypes.byref(ctypes.c_int64()),
                ctypes.c_void_p(result.ctypes.data),
            )
        )
        return result


def _check(status: int) -> None:
    if status:
        reason = _LIBRARY.LGBM_GetLastError().decode(errors="replace").strip()
        raise InputError(f"LightGBM cannot use these trees: {reason}")
