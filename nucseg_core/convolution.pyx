"""Run a convolutional network in 16-bit fixed point, row by row.

Each layer keeps only a ring of rows, so the work stays in the cache. Integer sums are exact, so the result depends
neither on the processor nor on where the tiles of Winograd's algorithm begin.
"""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from lanes cimport *
from scratch cimport allocate_zeros, release

cdef enum:
    BLOCK = 16  # output channels whose weights are stored together
    SPAN = 6  # pixels, or tiles, whose sums are kept in registers
    MAX_LAYERS = 32
    MAX_SIZE = 8
    UNIT = 256
    MAX_ACTIVATION = 8191  # so that a sum of four fits in 16 bits
    TILE_POINTS = 16
    MASK_SHIFT = 3  # a mask has one value for each 8 x 8 input pixels

channel_block, activation_unit, max_layer_count, max_kernel_size = BLOCK, UNIT, MAX_LAYERS, MAX_SIZE
max_activation, mask_stride = MAX_ACTIVATION, 1 << MASK_SHIFT


cdef struct Layer:
    Py_ssize_t size, kernel_height, stride, padding, inputs, outputs, skip, height, width, pitch, ring, next_row
    int shift, mask_shift  # the latter is from the layer's pixels to the mask's, or negative to ignore the mask
    bint is_winograd, is_circular
    int16_t minimum, maximum
    const int16_t* weights
    const int32_t* biases
    const int16_t* constants
    int16_t* rows


cdef struct Network:
    Layer[MAX_LAYERS + 1] layers  # the first holds the input
    const float* planes
    Py_ssize_t plane_count
    const int16_t* zeros
    int16_t* tiles
    int32_t* columns
    const uint8_t* mask
    Py_ssize_t mask_width


cdef inline int16_t* get_row(const Layer* layer, Py_ssize_t y) noexcept nogil:
    """The first pixel of row `y`. A zero pixel precedes it."""
    return layer.rows + (y % layer.ring) * layer.pitch + round_up(layer.outputs, BLOCK)


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef inline void multiply_span(const int16_t** sources, Py_ssize_t size, const Py_ssize_t* starts,
                               Py_ssize_t length, const int16_t* weights, int span, ints* out) noexcept nogil:
    """Two vectors of channels for each of `span` pixels, which read `length` values from `starts` in `size` rows."""
    cdef products[2 * SPAN] sums
    cdef const int16_t* values = sources[0]
    cdef const int16_t* end = values + length
    cdef shorts pair, low = load_shorts(weights), high = load_shorts(weights + BLOCK)
    cdef Py_ssize_t y = 0
    cdef int x
    for x in range(span):
        pair = repeat_pair(values + starts[x])
        sums[2 * x], sums[2 * x + 1] = multiply_pairs(pair, low), multiply_pairs(pair, high)
    while True:
        values += 2
        if values == end:
            y += 1
            if y == size:
                break
            values = sources[y]
            end = values + length
        weights += 2 * BLOCK
        low, high = load_shorts(weights), load_shorts(weights + BLOCK)
        for x in range(span):
            pair = repeat_pair(values + starts[x])
            sums[2 * x] = add_products(sums[2 * x], pair, low)
            sums[2 * x + 1] = add_products(sums[2 * x + 1], pair, high)
    for x in range(2 * span):
        out[x] = finish_products(sums[x])


cdef inline void convolve_span(const Layer* layer, const int16_t** sources, const int32_t* columns, int span,
                               Py_ssize_t first, Py_ssize_t channels, const int16_t* skipped, int16_t* out) noexcept nogil:
    """`channels` outputs, beginning with `first`, of the `span` pixels in `columns`."""
    cdef Py_ssize_t[SPAN] starts
    cdef Py_ssize_t length = layer.size * layer.inputs, step = layer.stride * layer.inputs, part, channel, at, offset
    cdef shorts value, minimum, maximum
    cdef ints[2 * SPAN] sums
    cdef ints low, high
    cdef int k, shift = layer.shift
    for k in range(span):
        starts[k] = columns[k] * step
    for part in range(channels // (2 * LANES)):
        channel = 2 * LANES * part
        offset = channel % BLOCK
        at = first + channel - offset
        multiply_span(sources, layer.kernel_height, starts, length, layer.weights + at * layer.kernel_height * length + offset,
                      span, sums)
        low, high = load_ints(layer.biases + at + offset // 2), load_ints(layer.biases + at + (offset + BLOCK) // 2)
        minimum, maximum = fill_shorts(layer.minimum), fill_shorts(layer.maximum)
        for k in range(span):
            at = columns[k] * channels + channel
            value = narrow_ints(add_ints(sums[2 * k], low), add_ints(sums[2 * k + 1], high), shift)
            if skipped:
                value = add_shorts(clamp_shorts(value, fill_shorts(-3 * MAX_ACTIVATION), fill_shorts(3 * MAX_ACTIVATION)),
                                   load_shorts(skipped + at))
            store_shorts(out + at, clamp_shorts(value, minimum, maximum))


cdef void convolve_row(const Layer* layer, const int16_t** sources, const int32_t* columns, Py_ssize_t count,
                       Py_ssize_t first, Py_ssize_t channels, const int16_t* skipped, int16_t* out) noexcept nogil:
    while count > SPAN // 2:
        convolve_span(layer, sources, columns, SPAN, first, channels, skipped, out)
        columns, count = columns + SPAN, count - SPAN
    if count > 0:
        convolve_span(layer, sources, columns, SPAN // 2, first, channels, skipped, out)


cdef inline void transform_column(const int16_t** sources, Py_ssize_t at, shorts* column) noexcept nogil:
    cdef shorts second = load_shorts(sources[1] + at), third = load_shorts(sources[2] + at)
    column[0], column[1] = subtract_shorts(load_shorts(sources[0] + at), third), add_shorts(second, third)
    column[2], column[3] = subtract_shorts(third, second), subtract_shorts(second, load_shorts(sources[3] + at))


cdef inline void transform_inputs(const int16_t** sources, const int32_t* columns, Py_ssize_t inputs, int span,
                                  int16_t* tiles) noexcept nogil:
    """Winograd's transform of `span` tiles of 4 x 4 pixels, into (point, tile, channel) order."""
    cdef const int16_t* rows[4]
    cdef shorts[4] outer, second, third
    cdef Py_ssize_t part, at, pitch = SPAN * inputs
    cdef int16_t* out
    cdef int tile, k
    for k in range(4):
        rows[k] = sources[k]
    for tile in range(span):
        for part in range(inputs // (2 * LANES)):
            at, out = columns[tile] * inputs + 2 * LANES * part, tiles + tile * inputs + 2 * LANES * part
            transform_column(rows, at + inputs, second)
            transform_column(rows, at + 2 * inputs, third)
            transform_column(rows, at, outer)
            for k in range(4):
                store_shorts(out + 4 * k * pitch, subtract_shorts(outer[k], third[k]))
                store_shorts(out + (4 * k + 1) * pitch, add_shorts(second[k], third[k]))
                store_shorts(out + (4 * k + 2) * pitch, subtract_shorts(third[k], second[k]))
            transform_column(rows, at + 3 * inputs, outer)
            for k in range(4):
                store_shorts(out + (4 * k + 3) * pitch, subtract_shorts(second[k], outer[k]))


cdef inline void reduce_points(const ints* points, Py_ssize_t step, ints* first, ints* second) noexcept nogil:
    first[0] = add_ints(add_ints(points[0], points[step]), points[2 * step])
    second[0] = subtract_ints(subtract_ints(points[step], points[2 * step]), points[3 * step])


cdef inline void transform_outputs(const ints* points, ints bias, ints* pixels) noexcept nogil:
    """The 2 x 2 pixels of a tile, from its 16 points."""
    cdef ints[8] rows
    cdef int k
    for k in range(4):
        reduce_points(points + k * 2 * SPAN, 8 * SPAN, &rows[k], &rows[4 + k])
    for k in range(2):
        rows[4 * k + 1] = add_ints(rows[4 * k + 1], bias)
        reduce_points(&rows[4 * k], 1, &pixels[2 * k], &pixels[2 * k + 1])


cdef inline void convolve_tiles(const Layer* layer, Py_ssize_t inputs, const int16_t** sources, const int32_t* columns,
                                int span, int16_t* tiles, int16_t** out) noexcept nogil:
    """The 2 x 2 pixels from each of `span` `columns`, by Winograd's F(2 x 2, 3 x 3)."""
    cdef ints[TILE_POINTS * 2 * SPAN] points
    cdef ints[4] low, high
    cdef Py_ssize_t outputs = layer.outputs, part, channel, offset, point
    cdef const int16_t* weights
    cdef const int32_t* biases
    cdef shorts minimum, maximum
    cdef int tile, k, shift = layer.shift
    cdef Py_ssize_t[SPAN] starts
    cdef const int16_t* values
    for tile in range(span):
        starts[tile] = tile * inputs
    transform_inputs(sources, columns, inputs, span, tiles)
    for part in range(outputs // (2 * LANES)):
        channel = 2 * LANES * part
        offset = channel % BLOCK
        weights, biases = layer.weights + (channel - offset) * TILE_POINTS * inputs + offset, layer.biases + channel - offset // 2
        for point in range(TILE_POINTS):
            values = tiles + point * SPAN * inputs
            multiply_span(&values, 1, starts, inputs, weights + point * inputs * BLOCK, span, &points[point * 2 * SPAN])
        minimum, maximum = fill_shorts(layer.minimum), fill_shorts(layer.maximum)
        for tile in range(span):
            transform_outputs(&points[2 * tile], load_ints(biases), low)
            transform_outputs(&points[2 * tile + 1], load_ints(biases + BLOCK // 2), high)
            for k in range(4):
                store_shorts(out[k // 2] + (columns[tile] + k % 2) * outputs + channel,
                             clamp_shorts(narrow_ints(low[k], high[k], shift), minimum, maximum))


cdef void convolve_row_pair(const Layer* layer, const int16_t** sources, const int32_t* columns, Py_ssize_t count,
                            int16_t* tiles, int16_t** out) noexcept nogil:
    while count > SPAN // 2:
        # The common widths are spelt out, because constant offsets save registers.
        if layer.inputs == 16:
            convolve_tiles(layer, 16, sources, columns, SPAN, tiles, out)
        elif layer.inputs == 32:
            convolve_tiles(layer, 32, sources, columns, SPAN, tiles, out)
        else:
            convolve_tiles(layer, layer.inputs, sources, columns, SPAN, tiles, out)
        columns, count = columns + SPAN, count - SPAN
    if count > 0:
        convolve_tiles(layer, layer.inputs, sources, columns, SPAN // 2, tiles, out)


cdef inline const uint8_t* get_mask_row(const Network* network, const Layer* layer, Py_ssize_t y) noexcept nogil:
    return network.mask + (min(y, layer.height - 1) >> layer.mask_shift) * network.mask_width


cdef Py_ssize_t list_columns(const Network* network, const Layer* layer) noexcept nogil:
    """List the first columns of the next pixels, pairs of pixels or tiles that the mask needs; repeat the last one."""
    cdef Py_ssize_t step = 1 + (layer.is_winograd or layer.skip >= 0), count = 0, x, k, block, side
    cdef int32_t* columns = network.columns
    cdef int to_source = layer.skip >= 0
    cdef const uint8_t* upper
    cdef const uint8_t* lower
    if layer.mask_shift < 0:
        count = (layer.width + step - 1) // step
        for x in range(count):
            columns[x] = <int32_t>x * <int32_t>(step >> to_source)
    else:
        upper, lower = get_mask_row(network, layer, layer.next_row), get_mask_row(network, layer, layer.next_row + layer.is_winograd)
        side = 1 << layer.mask_shift
        if side < step:
            for block in range((layer.width + 1) // 2):
                x = min(2 * block + 1, layer.width - 1)
                columns[count] = <int32_t>(2 * block >> to_source)
                count += (upper[2 * block] | lower[2 * block] | upper[x] | lower[x]) != 0
        else:
            for block in range(network.mask_width):
                for k in range(1 << MASK_SHIFT):
                    columns[count + k] = <int32_t>(block * side >> to_source) + <int32_t>k * <int32_t>(step >> to_source)
                count += (side >> (step - 1)) & -<Py_ssize_t>((upper[block] | lower[block]) != 0)
    for x in range(count, count + SPAN if count else 0):
        columns[x] = columns[count - 1]
    return count


cdef void fill_masked_pixels(const Network* network, const Layer* layer, Py_ssize_t y, int16_t* out) noexcept nogil:
    cdef const uint8_t* mask = get_mask_row(network, layer, y)
    cdef Py_ssize_t length = layer.outputs << layer.mask_shift, count = 0, block, part
    cdef const int16_t* constants = layer.constants
    cdef int32_t* blocks = network.columns
    for block in range(network.mask_width):
        blocks[count] = <int32_t>block
        count += not mask[block]
    for block in range(count):
        for part in range(length // (2 * LANES)):
            store_shorts(out + blocks[block] * length + 2 * LANES * part, load_shorts(constants + 2 * LANES * part))


cdef inline int16_t quantize(float value) noexcept nogil:
    cdef float limit = MAX_ACTIVATION, offset = MAX_ACTIVATION + 1.5
    return <int16_t>(<int32_t>(min(limit, max(-limit, UNIT * value)) + offset) - (MAX_ACTIVATION + 1))


cdef inline void quantize_pixels(int16_t* out, const float* values, Py_ssize_t width, Py_ssize_t channels,
                                 Py_ssize_t step, Py_ssize_t out_step) noexcept nogil:
    cdef Py_ssize_t x, channel
    for x in range(width):
        for channel in range(channels):
            out[x * out_step + channel] = quantize(values[x * step + channel])


cdef void read_input_row(Network* network, Py_ssize_t y) noexcept nogil:
    cdef Layer* layer = &network.layers[0]
    cdef Py_ssize_t count = network.plane_count
    cdef const float* values = network.planes + y * layer.width * count
    if count == layer.outputs:
        quantize_pixels(get_row(layer, y), values, layer.width * count, 1, 1, 1)
    elif count == 4:
        quantize_pixels(get_row(layer, y), values, layer.width, 2, 4, 2)
    else:
        quantize_pixels(get_row(layer, y), values, layer.width, min(count, layer.outputs), count, layer.outputs)


cdef inline void wrap_row(int16_t* values, Py_ssize_t width, Py_ssize_t channels) noexcept nogil:
    memcpy(values - channels, values + (width - 1) * channels, channels * sizeof(int16_t))
    memcpy(values + width * channels, values, channels * sizeof(int16_t))


cdef void compute_rows(Network* network, Py_ssize_t index) noexcept nogil:
    """Compute the layer's next row, or two with Winograd's algorithm."""
    cdef Layer* layer = &network.layers[index]
    cdef Layer* source = layer - 1
    cdef Py_ssize_t y = layer.next_row, size = layer.kernel_height + layer.is_winograd, top = find_first_source_row(layer), k
    cdef const int16_t* sources[MAX_SIZE]
    cdef int16_t* out[2]
    out[0], out[1] = get_row(layer, y), get_row(layer, y + 1)
    advance_layer(network, index - 1, min(top + size, source.height) - 1)
    for k in range(size):
        sources[k] = network.zeros
        if 0 <= top + k < source.height:
            sources[k] = get_row(source, top + k) - layer.padding * layer.inputs
    if layer.is_circular:
        wrap_row(get_row(source, top), source.width, source.outputs)
    if layer.skip >= 0:
        advance_layer(network, layer.skip + 1, y)
    cdef Py_ssize_t count = list_columns(network, layer)
    if layer.is_winograd:
        convolve_row_pair(layer, sources, network.columns, count, network.tiles, out)
    elif layer.skip >= 0:
        # Upsampling: each source pixel gives two neighbours, with weights that depend on the row's parity.
        convolve_row(layer, sources, network.columns, count, y % 2 * 2 * layer.outputs, 2 * layer.outputs,
                     get_row(&network.layers[layer.skip + 1], y), out[0])
    else:
        convolve_row(layer, sources, network.columns, count, 0, layer.outputs, NULL, out[0])
    for k in range(1 + layer.is_winograd):
        if layer.mask_shift >= 0:
            fill_masked_pixels(network, layer, y + k, out[k])
        memset(out[k] + layer.width * layer.outputs, 0, layer.outputs * sizeof(int16_t))
    layer.next_row += 1 + layer.is_winograd


cdef inline Py_ssize_t find_first_source_row(const Layer* layer) noexcept nogil:
    return layer.next_row // 2 if layer.skip >= 0 else layer.next_row * layer.stride - layer.padding * (not layer.is_circular)


cdef void advance_layer(Network* network, Py_ssize_t index, Py_ssize_t last) noexcept nogil:
    """Compute the layer's rows up to and including `last`."""
    cdef Layer* layer = &network.layers[index]
    while layer.next_row <= last:
        if index:
            compute_rows(network, index)
        else:
            read_input_row(network, layer.next_row)
            layer.next_row += 1


cdef inline void write_output_row(float* out, const int16_t* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef float step = 1.0 / UNIT
    for i in range(count):
        out[i] = step * values[i]


cdef void run_plane(Network* network, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop, float* out) noexcept nogil:
    cdef Layer* last = &network.layers[count]
    cdef Py_ssize_t index, y, length = last.width * last.outputs
    last.next_row = start
    for index in range(count, 0, -1):
        network.layers[index].next_row &= ~<Py_ssize_t>network.layers[index].is_winograd  # aligns tiles with the mask
        network.layers[index - 1].next_row = max(find_first_source_row(&network.layers[index]), 0)
    for y in range(start, stop):
        advance_layer(network, count, y)
        write_output_row(out + y * length, get_row(last, y), length)


def run_network(const float[:, :, :, ::1] planes, const int64_t[:, ::1] table, const int16_t[::1] weights,
                const int32_t[::1] biases, const int16_t[::1] constants, const uint8_t[:, :, ::1] mask,
                float[:, :, :, ::1] out, Py_ssize_t start, Py_ssize_t stop):
    """Rows start..stop, counted through the batch, of the output of the last layer in `table`, which has no ReLU.

    A row of `table` is a layer's kernel size, stride, padding, input channels, output channels, skip, ring rows,
    whether it uses Winograd's algorithm, the fraction bits of its weights, its offsets in `weights`, `biases` and
    `constants`, and whether it is circular: one row high, and wrapping round. A layer with a skip of 0 or more doubles
    the resolution and adds that layer's output. Where `mask` is 0, layers no coarser than it give their `constants`,
    which cover one of its blocks. Channels of `planes` beyond the first layer's are ignored.
    """
    cdef Network network
    cdef Layer* layer = &network.layers[0]
    cdef Layer* source
    cdef int shift
    cdef Py_ssize_t count = table.shape[0], height = out.shape[1], index, zoom, total = 0, max_pitch = 0, max_inputs = 0
    layer.height, layer.width, layer.outputs, layer.ring = planes.shape[1], planes.shape[2], table[0, 3], table[0, 0] + 1
    for index in range(count):
        source, layer = layer, layer + 1
        layer.size, layer.stride, layer.padding = table[index, 0], table[index, 1], table[index, 2]
        layer.inputs, layer.outputs, layer.skip = table[index, 3], table[index, 4], table[index, 5]
        layer.ring, layer.is_winograd, layer.shift = table[index, 6], table[index, 7], <int>table[index, 8]
        layer.weights, layer.biases = &weights[table[index, 9]], &biases[table[index, 10]]
        layer.is_circular, layer.kernel_height = table[index, 12], 1 if table[index, 12] else layer.size
        layer.constants, zoom = &constants[table[index, 11]], 2 if layer.skip >= 0 else 1
        layer.height, layer.width = zoom * source.height // layer.stride, zoom * source.width // layer.stride
        layer.mask_shift = -1
        for shift in range(MASK_SHIFT + 1 if mask is not None else 0):
            if mask.shape[2] << shift == layer.width:
                layer.mask_shift = shift
        layer.minimum, layer.maximum, max_inputs = 0, MAX_ACTIVATION, max(max_inputs, layer.inputs)
    layer.minimum, layer.maximum = -32767, 32767
    for index in range(count + 1):
        layer = &network.layers[index]
        layer.pitch = round_up((layer.width + 3) * layer.outputs + BLOCK, 2 * BLOCK)
        total, max_pitch = total + layer.ring * layer.pitch, max(max_pitch, layer.pitch)
    cdef Py_ssize_t size = total + max_pitch + TILE_POINTS * SPAN * max_inputs
    cdef int16_t* memory = <int16_t*>allocate_zeros(size * sizeof(int16_t) + (planes.shape[2] + 16) * sizeof(int32_t))
    network.zeros, network.tiles, network.columns = memory + total, memory + total + max_pitch, <int32_t*>(memory + size)
    network.plane_count, network.mask_width = planes.shape[3], 0 if mask is None else mask.shape[2]
    total = 0
    for index in range(count + 1):
        network.layers[index].rows = memory + total
        total += network.layers[index].ring * network.layers[index].pitch
    with nogil:
        for index in range(start // height, (stop + height - 1) // height):
            network.planes, network.mask = &planes[index, 0, 0, 0], &mask[index, 0, 0] if network.mask_width else NULL
            run_plane(&network, count, max(start - index * height, 0), min(stop - index * height, height), &out[index, 0, 0, 0])
    release(memory)
