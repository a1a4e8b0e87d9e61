"""What crosses the wire between master, examiner and jail. No torch, and never a pickle."""
