"""What training adds to the default method: the part of a model that format 2 introduced."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

import numpy as np

from nucseg.core.examples import ExampleImage, pack_examples, unpack_examples
from nucseg.core.layer_tables import validate_networks

EstimatorKind = Literal["default", "guided", "fixed"]


@dataclass(frozen=True)
class Estimator:
    """How a model estimates the appearance of an image.

    Attributes
    ----------
    kind : {"default", "guided", "fixed"}
        "default": the default method's estimate, unless it is empty or the model's polarity and channel do better.
        "guided": the model's polarity, stain and diameter are the prior of that estimate.
        "fixed": the default method does not recognize these nuclei, so only the intensity levels are measured.
    diameter_ratio : float
        The typical diameter in the training images over that of the mean template.
    min_snr : float
        For "fixed": the minimum contrast in units of the noise, so that an empty image is not amplified.
    """

    kind: EstimatorKind
    diameter_ratio: float = 1.0
    min_snr: float = 1.0

    def __post_init__(self) -> None:
        values = self.diameter_ratio, self.min_snr
        if self.kind not in get_args(EstimatorKind) or not all(0 < value < math.inf for value in values):
            raise ValueError(f"its estimator is {self}")


@dataclass(frozen=True)
class Validation:
    """The result of cross-validation on the training examples.

    Attributes
    ----------
    measure : {"F1", "accuracy"}
        F1 at IoU 0.5 where some images are fully labelled. Otherwise the fraction of the nuclei that were detected
        and of the "ignore" marks that were not.
    before, after : float
        Of the default method, and of the model on examples that its networks were not fitted to.
    count : int
        How many examples were scored.
    is_adapted : bool
        False if the model keeps the default method's networks.
    """

    measure: str
    before: float
    after: float
    count: int
    is_adapted: bool

    def __post_init__(self) -> None:
        if not (0 <= self.before <= 1 and 0 <= self.after <= 1):
            raise ValueError(f"its validation scores are {self.before} and {self.after}")

    def __str__(self) -> str:
        return (
            f"Cross-validated {self.measure} on {self.count} examples: {self.before:.2f} before training, "
            f"{self.after:.2f} after" + ("" if self.is_adapted else "; the default networks are kept")
        )


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The default method as adapted to a model's examples.

    Attributes
    ----------
    networks : dict of ndarray
        The layers of the networks that find nuclei, named as in the default method's parameter file.
    is_mirrored : bool
        Whether the proposals are averaged over mirror images.
    estimator : Estimator
    class_names : tuple of str
    classifier : ndarray, shape (features + 1, len(class_names))
        The weights of a logistic regression, with its biases in the last row.
    examples : tuple of ExampleImage
    validation : Validation, optional
    """

    networks: dict[str, np.ndarray]
    is_mirrored: bool
    estimator: Estimator
    class_names: tuple[str, ...]
    classifier: np.ndarray
    examples: tuple[ExampleImage, ...]
    validation: Validation | None

    def __post_init__(self) -> None:
        if self.classifier.shape[1:] != (len(self.class_names),) or set(map(type, self.class_names)) - {str}:
            raise ValueError("its classifier does not agree with its class names")
        validate_networks(self.networks)

    def validate_channels(self, count: int) -> None:
        if any(example.pixels.shape[2] != count for example in self.examples):
            raise ValueError(f"its example images do not have {count} channels")

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a JSON header and the arrays."""
        example_header, example_arrays = pack_examples(self.examples)
        header = {
            "is_mirrored": self.is_mirrored,
            "estimator": asdict(self.estimator),
            "class_names": self.class_names,
            "validation": self.validation and asdict(self.validation),
            "examples": example_header,
        }
        groups = {"networks": self.networks, "examples": example_arrays}
        arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
        return header, arrays | {"classifier": self.classifier}

    @classmethod
    def unpack(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Adaptation:
        def select_group(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        return cls(
            select_group("networks/"),
            bool(header["is_mirrored"]),
            Estimator(**header["estimator"]),
            tuple(header["class_names"]),
            arrays["classifier"],
            unpack_examples(header["examples"], select_group("examples/")),
            Validation(**header["validation"]) if header["validation"] else None,
        )
