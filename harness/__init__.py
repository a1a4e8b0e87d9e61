"""Everything that runs on a pod. Read `examiner/__main__.py` first.

`pod` prepares the machine and `doctor` checks it. The trusted `examiner` then starts the `runner`,
with the miner's code, in a `jail`. `protocol` defines what they and the master exchange.
"""
