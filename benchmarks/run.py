"""Prints the speed table for the backend in KERAS_BACKEND. Arguments choose benchmarks by name."""

import sys
import warnings

import attention
import boxes
import embeddings
import error_bars
import host_time
import images
import language_models
import margins
import objects
import ranking
import regression
import retrieval
import segmentation
import surfaces
import tagging
import training
from harness import HEADER, report

BENCHMARKS = {
    benchmark.__name__: benchmark
    for module in (
        segmentation,
        host_time,
        images,
        attention,
        tagging,
        language_models,
        embeddings,
        retrieval,
        margins,
        surfaces,
        objects,
        boxes,
        ranking,
        error_bars,
        regression,
        training,
    )
    for benchmark in module.BENCHMARKS
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        raise SystemExit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")  # by MeanIoU on JAX
    print(HEADER)
    for name in sys.argv[1:] or BENCHMARKS:
        for race in BENCHMARKS[name]():
            report(race)
    if "host_time" in (sys.argv[1:] or BENCHMARKS):
        host_time.print_operations()
