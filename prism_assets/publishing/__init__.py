"""The top model, on GitHub and the Hugging Face Hub."""
