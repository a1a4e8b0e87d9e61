"""Generates the settings page: `python -m prism_resources.settings_page > docs/settings.md`."""

from prism_resources.settings import Settings, variable_name

HEAD = """# Settings

Settings are environment variables, read once when a process starts. An empty one counts as unset.
A relative path is taken from the folder that the command starts in, and `~` is your home folder.
This page is generated: `python -m prism_resources.settings_page > docs/settings.md`.

| Variable | Default | Meaning |
|---|---|---|
"""


def settings_page() -> str:
    rows = []
    for name, field in Settings.model_fields.items():
        value = str(field.default).lower() if isinstance(field.default, bool) else field.default
        value = ",".join(value) if isinstance(value, tuple) else value
        default = "" if value is None else f"`{value}`"
        meaning = " ".join(str(field.description).split())
        rows.append(f"| `{variable_name(name)}` | {default} | {meaning} |\n")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    print(settings_page(), end="")
