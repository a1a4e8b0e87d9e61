"""What each group of the battery asks and measures. Read `g2_benchmarks.py` first."""
