"""Runs programs in a Python that has never seen retorch, and writes each one's result or failure as JSON.

python run.py results.json vae gan
"""

import json
import runpy
import sys
import traceback
from pathlib import Path

import torch


def run(name):
    try:
        result = runpy.run_path(str(Path(__file__).with_name(f"{name}.py")))["result"]
    except Exception:
        return {"error": traceback.format_exc()}
    tensors = {key: torch.as_tensor(value, dtype=torch.float64) for key, value in result.items()}
    return {"result": {key: {"shape": x.shape, "values": x.flatten().tolist()} for key, x in tensors.items()}}


Path(sys.argv[1]).write_text(json.dumps({name: run(name) for name in sys.argv[2:]}))
