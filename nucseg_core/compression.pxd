from libc.math cimport fabsf, sqrtf


cdef inline float compress(float signal) noexcept nogil:
    """Linear near 0, a square root far from it, and 1 at 1."""
    cdef float half = 0.5
    return signal / sqrtf(half + half * fabsf(signal))
