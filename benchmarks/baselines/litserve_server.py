"""LitServe with batching and a null model: `python litserve_server.py PORT BATCH_SIZE BATCH_TIMEOUT_SECONDS`."""

import base64
import sys

import litserve


class NullModel(litserve.LitAPI):
    def decode_request(self, request):
        return base64.b64decode(request["images"][0])

    def predict(self, batch):
        return [""] * len(batch)

    def encode_response(self, output):
        return {"results": [{"text": output}]}


if __name__ == "__main__":
    api = NullModel(max_batch_size=int(sys.argv[2]), batch_timeout=float(sys.argv[3]))
    server = litserve.LitServer(api, accelerator="cpu")
    server.run(host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", generate_client_file=False)
