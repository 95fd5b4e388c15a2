"""The decorator of every compiled kernel."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` without the GIL, cached on disk if there is anywhere to write."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # a read-only install and home: it compiles in each process
            return numba.njit(nogil=True, **options)(function)

    return decorate


lean_kernel = kernel(_nrt=False)
"""For a kernel that allocates nothing. Without numba's runtime it counts no references, which would
otherwise take most of the time of a call that is passed arrays."""
