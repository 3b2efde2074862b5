"""The quickstart's job, through the module: python train.py about-heft.jsonl tuned [OPTION=VALUE]..."""

import sys

import heft

data, out, *options = sys.argv[1:]
with heft.Run(model="HuggingFaceTB/SmolLM2-135M-Instruct", data=data, out=out, epochs=6, lr=1e-3) as run:
    run.set(**dict(option.split("=", 1) for option in options)).plan()
    print(f"heft {heft.__version__}, on {run['device']}")
    print(f"predicted peak: {run['memory.predicted'] / 2**20:.1f} MiB")
    for step in run.steps():
        print(f"step {step}: loss {run['loss']:.4f}")
print(f"measured peak: {run['memory.measured'] / 2**20:.1f} MiB")
