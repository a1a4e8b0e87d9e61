"""Our process on the pod. It holds the corpus, the meter and the exam, and runs no miner code."""
