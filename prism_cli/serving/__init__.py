"""What runs behind `prism api`, `prism up` and `prism demo`. Read `http.py` first."""
