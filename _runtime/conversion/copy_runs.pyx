"""Copies consecutive runs of one buffer to chosen places in another."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

ctypedef fused item_t:
    uint8_t
    int32_t
    int64_t


def copy_runs(
    const item_t[::1] source,
    const int64_t[::1] bounds,
    item_t[::1] target,
    const int64_t[::1] starts,
    int64_t width,
    int64_t shift,
):
    """Copies the entries from `bounds[n]` to `bounds[n + 1]` to `starts[n]`, adding `shift`.

    An entry is `width` items, so values of any dtype can pass as bytes.
    """
    cdef int64_t run = 0, k, low, length, start, n_runs = starts.shape[0]
    cdef const item_t* given
    cdef item_t* out
    if bounds.shape[0] != n_runs + 1:
        raise ValueError("each run needs a start and two bounds")
    with nogil:
        while run < n_runs:
            low, start = bounds[run] * width, starts[run] * width
            length = bounds[run + 1] * width - low
            if min(low, start, length) < 0:
                break
            if length > source.shape[0] - low or length > target.shape[0] - start:
                break
            run += 1
            if length == 0:  # it may start at a buffer's end
                continue
            given, out = &source[low], &target[start]
            if shift:
                for k in range(length):
                    out[k] = given[k] + <item_t>shift
            else:
                memcpy(out, given, length * sizeof(item_t))
    if run < n_runs:
        raise ValueError("the tensor's buffers have changed since it was made; make it again")
