"""The whole stack under load, on the simulator's clock. `python -m benchmarks.load` prints the table."""
