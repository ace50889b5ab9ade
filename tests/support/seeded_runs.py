"""Runs a property over a range of seeds, and reports every seed that fails."""

import os
import time

import numpy as np
import pytest

# Planning a text costs more than running it, so consecutive seeds share a text and rough sizes.
SEEDS_PER_TEXT = 20
SLOW_FAILURE = 0.2  # seconds of CPU; after such a failure, the text's other seeds are left out


def seeds_from_environment(prefix, default_count):
    """Gives `PREFIX_CASES` seeds, starting at `PREFIX_FIRST`."""
    first = int(os.environ.get(f"{prefix}_FIRST", 0))
    return range(first, first + int(os.environ.get(f"{prefix}_CASES", default_count)))


def check_seeds(draw_case, seeds):
    """Checks the case of each seed, describing the first failure of each text as it happens."""
    failed, described, abandoned = [], set(), set()
    for seed in seeds:
        text = seed // SEEDS_PER_TEXT
        if text in abandoned:
            continue
        case, start = draw_case(seed), time.process_time()
        try:
            case.check()
        except Exception as error:
            failed.append(seed)
            if text not in described:
                print(f"\nseed {seed}: {type(error).__name__}: {error}\n{case}", flush=True)
            elif time.process_time() - start > SLOW_FAILURE:
                abandoned.add(text)
            described.add(text)
    if failed:
        counts = f"{len(failed)} of {len(seeds)} cases fail, in {len(described)} texts"
        cut_short = f" ({len(abandoned)} too slow to finish)" if abandoned else ""
        pytest.fail(f"{counts}{cut_short}. Seeds: {' '.join(map(str, failed))}", pytrace=False)


def pick(rng, options):
    return options[rng.integers(len(options))]


def pick_weighted(rng, weights):
    """Picks a key of `weights`, with a chance in proportion to its value."""
    bounds = np.cumsum(list(weights.values()))
    return list(weights)[np.searchsorted(bounds, rng.random() * bounds[-1], side="right")]


def summarize(values):
    """Describes an array in one line: its dtype, shape, range and non-finite entries."""
    finite = np.isfinite(values)
    text = f"{values.dtype}{list(values.shape)}"
    if finite.any():
        parts = values[finite].real
        text += f" from {parts.min():.9g} to {parts.max():.9g}"
    return text if finite.all() else f"{text}, with {np.unique(values[~finite])}"
