"""Runs an exported file as another program would. It prints the file's description and its results, as JSON."""

import importlib.util
import json
import sys

import numpy as np

path, rows = sys.argv[1], json.load(sys.stdin)
assert importlib.util.find_spec("retorch") is None

if path.endswith(".onnx"):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["retorch"])

    def run(matrix):
        return session.run([each["name"] for each in about["outputs"]], {"input": matrix})
else:
    import torch

    files = {"retorch.json": ""}
    module = torch.export.load(path, extra_files=files).module()
    about = json.loads(files["retorch.json"])

    def run(matrix):
        result = module(torch.from_numpy(matrix))
        return [part.detach().numpy() for part in (result if isinstance(result, tuple | list) else [result])]


def listed(results):
    return [np.where(np.isnan(part), None, part).tolist() for part in results]


matrix = np.array(rows, dtype=about["dtype"])
print(json.dumps({"about": about, "all": listed(run(matrix)), "first": listed(run(matrix[:1]))}))
