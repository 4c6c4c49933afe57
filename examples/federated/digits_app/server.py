"""What the SuperLink runs. It sees weights and sums, and no image."""

import json
from pathlib import Path

import keras
import numpy as np
from flwr.app import ConfigRecord
from flwr.serverapp import ServerApp

import kerasx.flower

from .task import PIXELS, build_model

app = ServerApp()


@app.main()
def main(grid, context):
    settings = context.run_config
    keras.utils.set_random_seed(0)
    model = build_model()
    strategy = kerasx.flower.FedAvg(
        model,
        example=(np.zeros((1, PIXELS)), np.zeros(1)),
        min_available_nodes=settings["clients"],
        min_train_nodes=settings["clients"],
        min_evaluate_nodes=settings["clients"],
    )
    result = strategy.start(
        grid,
        initial_arrays=kerasx.flower.weights_record(model),
        num_rounds=settings["rounds"],
        train_config=ConfigRecord({"epochs": settings["epochs"]}),
    )
    kerasx.flower.assign_record(model, result.arrays)
    scores = dict(result.evaluate_metrics_clientapp[settings["rounds"]])

    output = Path(settings["output"])
    output.mkdir(parents=True, exist_ok=True)
    model.save(output / "model.keras")
    (output / "scores.json").write_text(json.dumps(scores, indent=2))
