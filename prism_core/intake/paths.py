"""Checks the paths that a patch or prism.toml names, and writes patches that only add files."""

from collections.abc import Mapping

from prism_core.archive_members import escapes
from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_PATH_BYTES, MAX_PATH_DEPTH
from prism_core.intake.text import excerpt


def check_path(path: str, *, where: str, escape_code: str = "zip") -> None:
    """Refuse all but a plain relative path. The API files an escaping patch path under `zip`."""
    if escapes(path):
        raise Refusal(
            escape_code,
            f"{where}: the path {excerpt(path)} leaves the tree. "
            "Give it relative to the repository's root, without '..'.",
        )
    if flaw := _flaw(path):
        raise Refusal("patch", f"{where}: the path {excerpt(path)} {flaw}.")


def _flaw(path: str) -> str | None:
    names = path.split("/")
    if not path.isprintable() or "\\" in path:
        return "holds a backslash or an unprintable character. Use plain names joined by '/'"
    if len(path.encode()) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES} bytes. Shorten it"
    if len(names) > MAX_PATH_DEPTH:
        return f"is more than {MAX_PATH_DEPTH} levels deep. Move the file up"
    if any(not name or name != name.strip() for name in names):
        return "has a name that is empty, or starts or ends with a space. Rename it"
    if any(name.startswith(".") for name in names):
        return "is a dot-path, and those never reach the pod. Rename it or leave it out"
    return None


def new_files_patch(files: Mapping[str, str]) -> bytes:
    """Returns a patch that adds `files`, in path order so that its id is stable. Needs no git."""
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
