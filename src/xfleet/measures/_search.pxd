from libc.stdint cimport int64_t


cdef inline Py_ssize_t count_until(
    const int64_t* ascending, Py_ssize_t size, int64_t time, Py_ssize_t guess
) noexcept nogil:
    """How many are no later than `time`. The guess is widened in doubling strides, then halved."""
    cdef Py_ssize_t low = guess, high = guess, stride = 1, middle
    while high < size and ascending[high] <= time:
        low, high, stride = high + 1, min(high + stride, size), 2 * stride
    while low > 0 and ascending[low - 1] > time:
        low, high, stride = max(low - stride, 0), low - 1, 2 * stride
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] <= time:
            low = middle + 1
        else:
            high = middle
    return low
