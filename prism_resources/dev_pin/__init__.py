"""The files of the dev pin: a skeleton with AutoModel's layout and none of its code.

They are strings, so that no formatter, import or checkout setting can move the pin's hash.
Any edit here makes a new pin, with a new `DEV_PIN_ID` and `DEV_PIN_SHA256`.
"""

FILES = {
    "README.md": (
        "# PRISM dev pin\n"
        "\n"
        "A stand-in for NeMo AutoModel, small enough to patch and run on a laptop.\n"
        "Add your model under `nemo_automodel/components/models/`.\n"
    ),
    "nemo_automodel/__init__.py": '"""The package that a submission patches."""\n',
    "nemo_automodel/components/__init__.py": '"""Parts that recipes are built from."""\n',
    "nemo_automodel/components/datasets/__init__.py": '"""Data handling."""\n',
    "nemo_automodel/components/models/__init__.py": '"""Architectures, a package each."""\n',
    "nemo_automodel/recipes/__init__.py": '"""Training recipes."""\n',
    "nemo_automodel/recipes/llm/__init__.py": '"""Recipes for language models."""\n',
    "nemo_automodel/recipes/llm/train_ft.py": (
        '"""The default entry. It is of no use to PRISM until it is patched."""\n'
        "\n"
        'RECIPE = "train_ft"\n'
    ),
}
