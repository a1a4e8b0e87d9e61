"""What master, examiner and jail exchange, with no torch and no pickle. Read `order.py` first."""
