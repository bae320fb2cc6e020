"""Average the proposal network over mirror images of its input, which cancels part of its errors."""

import numpy as np

from nucseg.methods.learned.network import Network

VIEW_COUNT = 4
_TRANSPOSED_CHANNELS = np.array([0, 2, 1, 3, 8, 10, 9, 11, 4, 6, 5, 7, 12, 13, 14, 15])
_PIXEL_CHANNEL_COUNT = 12  # a logit and two offsets for each pixel of a block; see nucseg_core/proposals.pxd


class MirroredNetwork(Network):
    """A proposal network that runs on its input, on that rotated by 180 degrees, and on both rotated by 90."""

    def run(self, planes: np.ndarray, is_grey: bool = False, mask: np.ndarray | None = None) -> np.ndarray:
        if planes.ndim == 3:
            return self.run(planes[None], is_grey, None if mask is None else mask[None])[0]
        total = super().run(planes, is_grey, mask)
        for y_sign, x_sign, is_transposed in ((-1, -1, False), (-1, 1, True), (1, -1, True)):
            # A pixel's planes are moved as one item, which is several times faster.
            view = _mirror_batch(planes.view(f"V{planes.strides[2]}"), y_sign, x_sign, is_transposed).view(np.float32)
            own_mask = None if mask is None else _mirror_batch(mask, y_sign, x_sign, is_transposed)
            channels = np.arange(total.shape[-1])
            channels[:_PIXEL_CHANNEL_COUNT] ^= 2 * (y_sign < 0) + (x_sign < 0)
            outputs = (
                super()
                .run(view, is_grey, own_mask)
                .take(_TRANSPOSED_CHANNELS[channels] if is_transposed else channels, -1)
            )
            outputs *= np.repeat(np.array([1, y_sign, x_sign, 1], np.float32), 4)
            total += (outputs.swapaxes(1, 2) if is_transposed else outputs)[:, ::y_sign, ::x_sign]
        total /= VIEW_COUNT
        return total


def _mirror_batch(batch: np.ndarray, y_sign: int, x_sign: int, is_transposed: bool) -> np.ndarray:
    view = batch[:, ::y_sign, ::x_sign]
    return np.ascontiguousarray(view.swapaxes(1, 2) if is_transposed else view)
