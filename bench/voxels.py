"""Times a submanifold convolution of float32 voxels, 3 taps a side, beside spconv's CPU build."""

import numpy as np
import spconv.pytorch as spconv
import torch

import coiterate as co
from bench import options
from bench.field import samples
from bench.field.tensors import CONVOLUTION, padded
from bench.measure import check, least_times, show

SIDE = 256
CHANNELS = 4, 16, 32, 64


def clouds(scale: float) -> dict[str, np.ndarray]:
    """Gives voxels' sorted coordinates: a surface, and a scatter in which few are neighbours."""
    scattered = np.random.default_rng(0).integers(0, 100, (3, round(50_000 * scale)))
    return {
        "surface": samples.sphere(round(45 * scale**0.5)),
        "scatter": np.unique(scattered, axis=1),
    }


def race(points: np.ndarray, channels: int, rounds: int, seconds: float, pause: bool) -> dict:
    """Gives our time, spconv's, and spconv's when an earlier layer has listed the neighbours."""
    features = samples.uniform(points.shape[1], channels, dtype=np.float32)
    kernel = samples.uniform(3, 3, 3, channels, channels, dtype=np.float32)
    tensor = samples.voxel_tensor(points, features)
    names = {"X": tensor, "I": padded(tensor), "K": kernel}
    plan = co.plan(CONVOLUTION.format(mask="X[x,y,z,0]"), **names, O=samples.VOXELS)

    layer = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="pairs").eval()
    layer.weight.copy_(torch.from_numpy(kernel).permute(4, 0, 1, 2, 3))
    places = torch.from_numpy(np.c_[np.zeros(len(features)), points.T].astype(np.int32, order="C"))
    voxels = spconv.SparseConvTensor(torch.from_numpy(features), places, [SIDE] * 3, 1)
    with_pairs = layer(voxels)
    check(plan(**names).values.reshape(-1, channels), with_pairs.features.numpy(), 1e-4)
    calls = {
        "ours": lambda: plan(**names),
        "spconv": lambda: layer(voxels),
        "kept": lambda: layer(with_pairs),
    }
    return least_times(calls, rounds=rounds, seconds=seconds, pause=pause)


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("-t", "--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    shapes = clouds(arguments.scale)
    with co.config(threads=arguments.threads), torch.no_grad():
        for name in options.select(arguments.names, shapes):
            for channels in CHANNELS:
                method = arguments.rounds, arguments.seconds, arguments.threads > 1
                ours, peer, kept = race(shapes[name], channels, *method).values()
                label = f"{name}, {channels} channels: {1e3 * ours:.1f} ms ÷ {1e3 * peer:.1f}"
                show(f"{label} ({1e3 * kept:.1f} with its pairs kept)", ours / peer, "", 1)


if __name__ == "__main__":
    main()
