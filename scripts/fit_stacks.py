"""Fit the parameters of the default method for z-stacks again, in about ten minutes on one core.

    python -m pip install --group fit . && python scripts/fit_stacks.py TRAIN_DIRECTORY

TRAIN_DIRECTORY is that of fit_default.py. The parameters do not depend on those for planes.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from stack_fitting.classifiers import fit_classifiers
from stack_fitting.corpus import draw_example
from stack_fitting.proposal import ProposalNetwork, fit_proposal_network
from stack_fitting.specimens import read_sections

SHIPPED_FILE = Path(__file__).parents[1] / "src/nucseg/methods/learned/stacks/parameters.npz"


def report_progress(step: int, _: ProposalNetwork, losses: torch.Tensor) -> None:
    if step % 250 == 0:
        print(f"step {step}: foreground loss {losses[0]:.4f}, offset loss {losses[1]:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED_FILE)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the step and example counts")
    arguments = parser.parse_args()
    step_count, example_count, held_out_count = (max(int(arguments.effort * count), 30) for count in (5800, 3000, 1500))

    torch.set_flush_denormal(True)
    sections, first_seed = read_sections(arguments.directory), 3000 + 1_000_000 * arguments.seed
    examples = [draw_example(*sections, first_seed + index) for index in range(example_count + held_out_count)]
    parameters = fit_proposal_network(examples[:example_count], step_count, arguments.seed, report_progress).export()
    np.savez(arguments.out, **parameters | fit_classifiers(parameters, examples[example_count:]))


if __name__ == "__main__":
    main()
