#!/usr/bin/env python3
"""Prints small_floats.txt. It needs numpy, ml-dtypes and en-dtypes."""
from importlib.metadata import version

import en_dtypes
import ml_dtypes
import numpy as np

FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
           "e8m0": ml_dtypes.float8_e8m0fnu, "hifloat8": en_dtypes.hifloat8, "e2m1": ml_dtypes.float4_e2m1fn}

print(f"# Values computed by ml-dtypes {version('ml-dtypes')} (the ml_dtypes authors) and en-dtypes "
      f"{version('en-dtypes')} (HiFloat8).")
print("# `values`: the bits of the float for each code. `runs`: the first float of each run that has one code, and that code.")
# No format has more than three mantissa bits, so a run can begin only at or beside a multiple of 2^16.
probes = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0xFFFF], np.uint32)).ravel()
for name, dtype in FORMATS.items():
    values = np.arange(16 if name == "e2m1" else 256, dtype=np.uint8).view(dtype).astype(np.float32).view(np.uint32)
    with np.errstate(all="ignore"):
        codes = probes.view(np.float32).astype(dtype).view(np.uint8)
    starts = np.flatnonzero(np.diff(codes.astype(int), prepend=-1))
    print(name, "values", *(f"{bits:x}" for bits in values))
    print(name, "runs", *(f"{probes[i]:x} {codes[i]:x}" for i in starts))
