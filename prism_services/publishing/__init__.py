"""Publishes the best model on GitHub and the Hugging Face Hub. Start with `top_model.py`."""
