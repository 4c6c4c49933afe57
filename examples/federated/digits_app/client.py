"""What each SuperNode runs."""

from flwr.clientapp import ClientApp

import kerasx.flower

from .task import build_model, load_digits


def loader(part):
    return lambda context: load_digits(
        part, context.run_config["clients"], context.node_config["client"]
    )


app = ClientApp()
app.train()(kerasx.flower.train_handler(build_model, loader("train")))
app.evaluate()(kerasx.flower.evaluate_handler(build_model, loader("test"), batch_size=256))
