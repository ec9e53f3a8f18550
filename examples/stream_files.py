"""Test two memory-mapped .npy files, with a progress bar and a checkpoint.

    python examples/stream_files.py [X.npy Y.npy] [--checkpoint FILE]

Stop it with Ctrl-C and run it again: it goes on from the checkpoint. Without files it makes two
small ones, and shows the same by stopping halfway. The rows must be in no particular order.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from tqdm import tqdm

import kstat

BATCH_ROWS = 100_000


def compare(paths: list[Path], checkpoint: Path, stop: int | None = None) -> kstat.stream.BlockMMD:
    x, y = (np.load(path, mmap_mode="r") for path in paths)
    stream = kstat.stream.load(checkpoint) if checkpoint.exists() else kstat.stream.BlockMMD()
    rows, done = min(len(x), len(y)), stream.rows_seen[0]
    with tqdm(total=rows, initial=done, unit=" rows", unit_scale=True) as bar:
        for start in range(done, stop or rows, BATCH_ROWS):
            batch = slice(start, min(start + BATCH_ROWS, rows))
            stream.update(x[batch], y[batch])
            stream.save(checkpoint)
            bar.update(batch.stop - start)
    return stream


def demonstrate(folder: Path) -> None:
    rng, paths = np.random.default_rng(0), [folder / "x.npy", folder / "y.npy"]
    for path, scale in zip(paths, (1.0, 1.04), strict=True):
        np.save(path, rng.normal(scale=scale, size=(400_000, 4)))
    print("Stopped at", compare(paths, folder / "checkpoint.kstat", stop=200_000).rows_seen)
    print(compare(paths, folder / "checkpoint.kstat").result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.kstat"))
    arguments = parser.parse_args()
    if len(arguments.files) == 2:
        print(compare(arguments.files, arguments.checkpoint).result())
        arguments.checkpoint.unlink()  # so that a run on other files starts afresh
    elif arguments.files:
        parser.error("give two files, or none")
    else:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(Path(folder))


if __name__ == "__main__":
    main()
