"""Write a patch without git or a checkout, for submissions that only add files."""

from collections.abc import Mapping

from prism_core.intake.paths import check_path


def new_files_patch(files: Mapping[str, str]) -> bytes:
    """A git-style patch that adds `files`, in path order so that its id is stable."""
    return "".join(_section(path, files[path]) for path in sorted(files)).encode()


def _section(path: str, content: str) -> str:
    check_path(path, where="New file")
    old, new = _quote(f"a/{path}"), _quote(f"b/{path}")
    header = f"diff --git {old} {new}\nnew file mode 100644\n"
    if not content:
        return header
    lines = content.removesuffix("\n").split("\n")  # splitlines would also break at CR and FF
    body = "".join(f"+{line}\n" for line in lines)
    ending = "" if content.endswith("\n") else "\\ No newline at end of file\n"
    return f"{header}--- /dev/null\n+++ {new}\n@@ -0,0 +1,{len(lines)} @@\n{body}{ending}"


def _quote(name: str) -> str:
    return '"' + name.replace('"', '\\"') + '"' if '"' in name else name
