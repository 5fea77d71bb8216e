"""Exports a trained classifier, and serves it from a process that compiles nothing.

python examples/train_digits.py --checkpoint digits.safetensors
python examples/serve_digits.py export digits.safetensors digits.flow
FLOWJIT_CACHE_DIR=kernels flowjit precompile digits.flow
FLOWJIT_CACHE_DIR=kernels FLOWJIT_NO_COMPILE=1 python examples/serve_digits.py serve digits.flow

The server needs only `digits.flow` and `kernels`. POST it a JSON list of 8x8 images, with pixels
from 0 to 1, and it answers with a list of digits.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click
import numpy as np

import flowjit as flow

MAX_BATCH, MAX_BYTES = 256, 2**20


@click.group(help=__doc__.splitlines()[0])
def main():
    pass


@main.command(help="Turns a checkpoint of train_digits.py into a program.")
@click.argument("checkpoint", type=click.Path(exists=True, dir_okay=False))
@click.argument("path")
def export(checkpoint, path):
    from train_digits import network  # Only this step needs the model's code.

    model = network().eval()
    model.load_state_dict(flow.load(checkpoint)["model"])

    def classify(images):
        return model(images[:, None]).argmax(1)

    shapes = {"images": {0: flow.export.Dim("batch", min=1, max=MAX_BATCH)}}
    program = flow.export.export(classify, (flow.zeros(2, 8, 8),), dynamic_shapes=shapes)
    flow.export.save(program, path)


@main.command(help="Answers requests on this machine, each on a thread of its own.")
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.option("--port", default=8000, help="With 0, any free one.")
def serve(path, port):
    classify = flow.export.load(path).module()
    classify(np.zeros((1, 8, 8), np.float32))  # A cache that lacks kernels fails here, at once.

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                length = int(self.headers.get("Content-Length", 0))
                body = self.rfile.read(min(max(length, 0), MAX_BYTES))
                status, answer = 200, classify(np.array(json.loads(body), np.float32)).tolist()
            except (ValueError, TypeError, RecursionError) as error:
                status, answer = 400, str(error)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"Numba is {'' if 'numba' in sys.modules else 'not '}imported.")
        print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
