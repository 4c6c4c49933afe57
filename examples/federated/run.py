"""Trains on the digits in a real Flower federation, and checks its scores against central ones."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from federation import FederationError, log_tails, run_federation

# Losses are summed in another order, and predictions made in other batches.
TOLERANCE = 1e-5


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=3, choices=range(2, 11), metavar="2..10")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=5, help="of each client in each round")
    parser.add_argument("--output", type=Path, default=Path("demo-output/federated"))
    parser.add_argument("--timeout", type=float, default=900, help="in seconds")
    arguments = parser.parse_args()
    for name in ("rounds", "epochs", "timeout"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} must be above 0")
    return arguments


def train(arguments):
    """Leaves model.keras and scores.json in the output folder."""
    with tempfile.TemporaryDirectory(prefix="kerasx-federation-") as name:
        folder = Path(name)
        results, run_config = folder / "results", folder / "run-config.toml"
        settings = {key: getattr(arguments, key) for key in ("clients", "rounds", "epochs")}
        settings["output"] = str(results)
        run_config.write_text("".join(f"{key} = {json.dumps(x)}\n" for key, x in settings.items()))
        app = Path(__file__).resolve().parent
        run_federation(app, folder, arguments.clients, run_config, arguments.timeout)
        if not (results / "scores.json").exists():
            raise FederationError(f"The server wrote no scores.\n{log_tails(folder)}")
        shutil.copytree(results, arguments.output, dirs_exist_ok=True)


def compare(arguments):
    """Prints the scores, and returns whether the federation's are those of the pooled data."""
    import keras
    import numpy as np
    from digits_app.task import load_digits

    model = keras.saving.load_model(arguments.output / "model.keras")
    federated = json.loads((arguments.output / "scores.json").read_text())
    images, labels = load_digits("test", arguments.clients)
    options = {"batch_size": len(labels), "verbose": 0, "return_dict": True}
    central = model.evaluate(images, labels, **options)

    shards = [load_digits("test", arguments.clients, each) for each in range(arguments.clients)]
    local = [model.evaluate(*shard, **options) for shard in shards]
    sizes = [len(shard[1]) for shard in shards]

    print(f"{'':22}{'federated':>11}{'central':>11}{'mean of clients':>17}")
    for name, value in central.items():
        mean = np.average([scores[name] for scores in local], weights=sizes)
        print(f"{name:22}{federated[name]:11.6f}{value:11.6f}{mean:17.6f}")
    return federated["num-examples"] == len(labels) and all(
        abs(federated[name] - value) <= TOLERANCE for name, value in central.items()
    )


def main():
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    # An exception, unlike the default action, also removes the temporary folder.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print(f"Clients: {arguments.clients}. Rounds: {arguments.rounds}. Training...", flush=True)
    try:
        train(arguments)
    except FederationError as error:
        sys.exit(str(error))
    if not compare(arguments):
        sys.exit("The federated scores are not the central ones.")
    print(f"The federated scores equal the central ones. The model is in {arguments.output}.")


if __name__ == "__main__":
    main()
