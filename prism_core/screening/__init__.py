"""Reading a submission's source before any pod is rented. It is parsed, and never imported."""
