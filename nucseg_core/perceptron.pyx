"""Multilayer perceptrons in float32. Unlike with BLAS, a row's bits depend neither on other rows nor on the processor."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rows cimport const_row, row
from scratch cimport allocate_zeros, release


cdef inline void add_two_rows(row sums, float first, const_row first_row, float second, const_row second_row,
                              Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] += first * first_row[i] + second * second_row[i]


cdef inline void multiply_matrix(row out, const_row values, const_row weights, Py_ssize_t inputs,
                                 Py_ssize_t outputs) noexcept nogil:
    """`weights` has a last row of biases."""
    cdef Py_ssize_t k
    memcpy(out, weights + inputs * outputs, outputs * sizeof(float))
    for k in range(0, inputs, 2):
        add_two_rows(out, values[k], weights + k * outputs, values[k + 1], weights + (k + 1) * outputs, outputs)


def run_perceptron(const float[:, ::1] features, const int64_t[::1] widths, const float[::1] parameters,
                   float[:, ::1] out):
    """Fill `out` with the last layer's outputs; the other layers have a ReLU.

    `widths` counts the features and then each layer's outputs. `parameters` has, for each layer, a row of weights for
    each input and then a row of biases.
    """
    cdef Py_ssize_t max_width = 0, index, layer, k, inputs, outputs
    for index in range(widths.shape[0]):
        max_width = max(max_width, (widths[index] + 16) // 16 * 16)
    cdef float* memory = <float*>allocate_zeros(2 * max_width * sizeof(float))
    cdef float* values = memory
    cdef float* sums = memory + max_width
    cdef const float* weights
    cdef float zero = 0
    with nogil:
        for index in range(features.shape[0]):
            memcpy(values, &features[index, 0], widths[0] * sizeof(float))
            weights = &parameters[0]
            for layer in range(1, widths.shape[0]):
                inputs, outputs = widths[layer - 1], widths[layer]
                values[inputs] = 0  # pads an odd count
                # The common widths are spelt out, because only constant ones stay in registers.
                if outputs == 16:
                    multiply_matrix(sums, values, weights, inputs, 16)
                elif outputs == 32:
                    multiply_matrix(sums, values, weights, inputs, 32)
                elif outputs == 48:
                    multiply_matrix(sums, values, weights, inputs, 48)
                elif outputs == 64:
                    multiply_matrix(sums, values, weights, inputs, 64)
                else:
                    multiply_matrix(sums, values, weights, inputs, outputs)
                weights += (inputs + 1) * outputs
                for k in range(outputs):
                    values[k] = max(sums[k], zero)
            memcpy(&out[index, 0], sums, out.shape[1] * sizeof(float))
    release(memory)
