# Locale-independent formatting and parsing of numbers, for outlines and tables.

from libc.math cimport INFINITY, NAN, fabs, floor, isinf, isnan, log10, pow
from libc.stdint cimport int64_t, uint8_t, uint64_t

NUMBER_BYTES = 24


cdef inline Py_ssize_t write_digits(uint8_t* text, uint64_t value, Py_ssize_t min_digits) noexcept nogil:
    cdef Py_ssize_t index, length = 1
    cdef uint64_t bound = 10
    while value >= bound or length < min_digits:
        bound *= 10
        length += 1
    for index in range(length - 1, -1, -1):
        text[index] = <uint8_t>(48 + value % 10)
        value //= 10
    return length


cdef inline Py_ssize_t write_integer(uint8_t* text, int64_t value) noexcept nogil:
    if value >= 0:
        return write_digits(text, value, 1)
    text[0] = c"-"
    return 1 + write_digits(text + 1, -value, 1)


cdef Py_ssize_t write_decimal(uint8_t* text, double value) noexcept nogil:
    """Write a positive value below 2**53, to 4 decimals or 7 significant digits, whichever is more."""
    cdef Py_ssize_t offset, decimals = 4
    cdef uint64_t scale = 10000, integer = <uint64_t>value, fraction
    while value * scale < 1e6:
        scale *= 10
        decimals += 1
    fraction = <uint64_t>((value - integer) * scale + 0.5)
    if fraction == scale:
        integer, fraction = integer + 1, 0
    offset = write_digits(text, integer, 1)
    if fraction == 0:
        return offset
    while fraction % 10 == 0:
        fraction //= 10
        decimals -= 1
    text[offset] = c"."
    return offset + 1 + write_digits(text + offset + 1, fraction, decimals)


cdef Py_ssize_t write_number(uint8_t* text, double value) noexcept nogil:
    cdef Py_ssize_t offset
    cdef int64_t exponent
    if isnan(value):
        return 0
    if value < 0:
        text[0] = c"-"
        return 1 + write_number(text + 1, -value)
    if value < 1e-300:
        return write_digits(text, 0, 1)
    if 1e-5 <= value <= 9007199254740992.0:
        return write_decimal(text, value)
    if isinf(value):
        text[0], text[1], text[2] = c"i", c"n", c"f"
        return 3
    exponent = <int64_t>floor(log10(value))
    offset = write_decimal(text, value / pow(10, <double>exponent))
    text[offset] = c"e"
    return offset + 1 + write_integer(text + offset + 1, exponent)


def format_rows(const double[:, ::1] values, uint8_t[::1] text):
    """Write a comma-separated line for each row, NaN as an empty cell, and return the length. Each takes NUMBER_BYTES."""
    cdef Py_ssize_t row, column, offset = 0
    with nogil:
        for row in range(values.shape[0]):
            for column in range(values.shape[1]):
                offset += write_number(&text[offset], values[row, column])
                text[offset] = c"," if column + 1 < values.shape[1] else c"\n"
                offset += 1
    return offset


cdef inline double read_number(const uint8_t* text, Py_ssize_t length) noexcept nogil:
    """The inverse of `write_number`."""
    cdef Py_ssize_t offset
    cdef double digits = 0, scale = 1, factor = 1
    if length == 0:
        return NAN
    if text[0] == c"-":
        return -read_number(text + 1, length - 1)
    for offset in range(length):
        if c"0" <= text[offset] <= c"9":
            digits, scale = 10 * digits + (text[offset] - 48), scale * factor
        elif text[offset] == c".":
            factor = 10
        elif text[offset] == c"e":
            return digits / scale * pow(10, read_number(text + offset + 1, length - offset - 1))
        else:
            return INFINITY if text[0] == c"i" else NAN
    return digits / scale


def parse_rows(const uint8_t[::1] text, const int64_t[::1] targets, double[:, ::1] columns):
    """Read CSV lines that each end in a newline, and return their number.

    Cell k of a line goes to ``columns[targets[k]]``, unless that index is negative. Only such cells may be quoted.
    """
    cdef Py_ssize_t offset, start = 0, cell = 0, row = 0
    cdef bint is_quoted = False
    with nogil:
        for offset in range(text.shape[0]):
            if text[offset] > c",":
                continue
            if text[offset] == c'"':
                is_quoted = not is_quoted
            elif not is_quoted and (text[offset] == c"," or text[offset] == c"\n"):
                if cell < targets.shape[0] and targets[cell] >= 0 and row < columns.shape[1]:
                    columns[targets[cell], row] = read_number(&text[start], offset - start)
                start, cell = offset + 1, cell + 1
                if text[offset] == c"\n":
                    row, cell = row + 1, 0
    return row
