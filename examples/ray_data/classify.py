"""Classifies every row of an .npy file with Ray Data.

python classify.py models/digits.pkg images.npy classes.npy
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import modelrun
import numpy as np

Batch = dict[str, np.ndarray]


class Classifier:
    """Ray builds one on each worker. The module arrives as the path of its package, and is loaded there."""

    def __init__(self, model: modelrun.Module) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Batch:
        classes = self.model(batch["input"]).argmax(axis=1)
        return {"id": batch["id"], "class": classes, "worker": np.full(len(classes), os.getpid())}


def classify(package: Path, inputs: Path, workers: int, batch_size: int) -> tuple[np.ndarray, int]:
    """Returns the classes in the rows' order, and how many workers took part. Every node must see both files."""
    import ray

    def read_rows(batch: Batch) -> Batch:
        return {"id": batch["id"], "input": np.load(inputs, mmap_mode="r")[batch["id"]]}

    count = len(np.load(inputs, mmap_mode="r"))
    dataset = ray.data.range(count, override_num_blocks=max(workers, count // batch_size))
    dataset = dataset.map_batches(read_rows, batch_size=batch_size).map_batches(
        Classifier,
        # A worker has one core, so the module gets one thread.
        fn_constructor_args=(modelrun.load(package, threads=1),),
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=batch_size,
    )
    classes = np.empty(count, np.int64)
    seen = set()
    for batch in dataset.iter_batches():
        classes[batch["id"]] = batch["class"]
        seen.update(batch["worker"])
    return classes, len(seen)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[None]:
    import ray

    with ray.init(address):
        yield


@contextlib.contextmanager
def cluster_on_loopback(workers: int) -> Iterator[None]:
    """A cluster on this machine that talks to nothing else. Ray reads some of these settings as it is imported."""
    with tempfile.TemporaryDirectory() as home:
        # Even with its statistics off, Ray asks the clouds' metadata services where it runs, unless this file says.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            # Arrow's S3 client would ask too.
            AWS_EC2_METADATA_DISABLED="true",
            # Despite its name, this is what keeps Ray to the loopback address on any system.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray

        # One more core reads the rows. Looking for TPUs would involve a metadata service too.
        with ray.init("local", num_cpus=workers + 1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False):
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package", type=Path, help="a classifier with a dynamic batch")
    parser.add_argument("inputs", type=Path, help="an .npy file with one input in each row")
    parser.add_argument("output", type=Path, help="the .npy file to write")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--address", help="a running cluster's (default: start one on this machine)")
    options = parser.parse_args()

    with cluster(options.address) if options.address else cluster_on_loopback(options.workers):
        classes, workers = classify(options.package, options.inputs.resolve(), options.workers, options.batch_size)
    np.save(options.output, classes)
    print(f"{len(classes)} rows, on {workers} workers")


if __name__ == "__main__":
    main()
