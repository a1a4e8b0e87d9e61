"""Gives the model tools to read a case from a dictionary, which no path can lead out of."""

import ast
import json
from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

from pydantic import BaseModel, Field, ValidationError

from prism_core.errors import PrismError
from prism_core.review import ReviewInput
from prism_core.screening.source import parse_python
from prism_core.submission import Json
from prism_resources.llm.material import cut, patch_text, records, text_of

READ_CHARS = 24_000
LISTED = 200
HITS = 50
HIT_CHARS = 200

CaseFiles = dict[str, bytes]


class ToolError(PrismError):
    """The model asked for something that cannot be done. It is told so, and goes on."""


def folder_of(case: ReviewInput) -> CaseFiles:
    """Returns a case's files. The miner's are under `tree/`, so none can pass for PRISM's."""
    return {
        "automodel.patch": patch_text(case).encode(),
        **{name: json.dumps(each, indent=1).encode() for name, each in records(case).items()},
        **{f"tree/{path}": data for path, data in case.delta.files.items()},
        **{f"pin/{path}": data for path, data in case.delta.before.items()},
    }


class Tool(BaseModel):
    """A subclass's docstring and fields are what the model is shown."""

    name: ClassVar[str]

    @abstractmethod
    def run(self, folder: CaseFiles) -> str: ...


class ListDir(Tool):
    """List the files under a path. tree/ has the touched files, and pin/ what they were before."""

    name = "list_dir"
    path: str = ""
    offset: int = Field(default=0, ge=0)

    def run(self, folder: CaseFiles) -> str:
        lines = [f"{path} ({len(folder[path])} bytes)" for path in _under(folder, self.path)]
        end = self.offset + LISTED
        return "\n".join(lines[self.offset : end]) + _more(end, len(lines))


class ReadFile(Tool):
    """Read a file, from an offset in characters."""

    name = "read_file"
    path: str
    offset: int = Field(default=0, ge=0)

    def run(self, folder: CaseFiles) -> str:
        text, end = text_of(_file(folder, self.path)), self.offset + READ_CHARS
        if self.offset > len(text):
            raise ToolError(f"the file has only {len(text)} characters")
        return text[self.offset : end] + _more(end, len(text))


class GrepFiles(Tool):
    """Find a literal string in the files under a path. Each hit has its offset for read_file."""

    name = "grep_files"
    pattern: str = Field(min_length=1, max_length=128)
    path: str = ""

    def run(self, folder: CaseFiles) -> str:
        found = (hit for path in _under(folder, self.path) for hit in self._hits(path, folder))
        hits = list(islice(found, HITS + 1))
        more = [f"[stopped at {HITS} hits]"] if len(hits) > HITS else []
        return "\n".join(hits[:HITS] + more) or "No hits."

    def _hits(self, path: str, folder: CaseFiles) -> Iterator[str]:
        offset = 0
        for number, line in enumerate(text_of(folder[path]).split("\n"), 1):
            if (at := line.find(self.pattern)) >= 0:
                start = max(at - HIT_CHARS // 4, 0)
                yield f"{path}:{number} (offset {offset + start}): {line[start:][:HIT_CHARS]}"
            offset += len(line) + 1


class AstSummary(Tool):
    """List a Python file's imports, classes and functions, with their lines."""

    name = "ast_summary"
    path: str

    def run(self, folder: CaseFiles) -> str:
        lines = []
        for node in ast.walk(parse_python(self.path, _file(folder, self.path))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                lines.append((node.lineno, ast.unparse(node)))
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                kind = "class" if isinstance(node, ast.ClassDef) else "def"
                lines.append((node.lineno, f"{kind} {node.name}"))
        return cut("\n".join(f"{number}: {text}" for number, text in sorted(lines)), READ_CHARS)


TOOLS = {tool.name: tool for tool in (ListDir, ReadFile, GrepFiles, AstSummary)}


def declaration(name: str, arguments: type[BaseModel]) -> Json:
    schema = arguments.model_json_schema()
    function = {"name": name, "description": schema.pop("description"), "parameters": schema}
    return {"type": "function", "function": function}


def call_tool(folder: CaseFiles, name: str, arguments: str) -> str:
    """Runs a tool, and returns its output or the reason that it failed."""
    if name not in TOOLS:
        return f"Error: there is no such tool. There are {', '.join(TOOLS)} and submit_verdict."
    try:
        return TOOLS[name].model_validate_json(arguments or "{}").run(folder)
    except ValidationError as error:
        return complaint(error)
    except PrismError as error:
        return f"Error: {error}"


def complaint(error: ValidationError) -> str:
    causes = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
    return f"Error: {'; '.join(islice(causes, 5))}"


def _normal(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ToolError("a path is relative, and stays inside the folder")
    return "/".join(step for step in path.split("/") if step not in ("", "."))


def _file(folder: CaseFiles, path: str) -> bytes:
    path = _normal(path)
    for candidate in (path, f"tree/{path}"):  # the patch names files without the prefix
        if candidate in folder:
            return folder[candidate]
    raise ToolError("there is no such file; list_dir shows what there is")


def _under(folder: CaseFiles, path: str) -> list[str]:
    path = _normal(path)
    found = sorted(each for each in folder if not path or f"{each}/".startswith(f"{path}/"))
    if not found:
        raise ToolError("there is no such path; list_dir shows what there is")
    return found


def _more(end: int, size: int) -> str:
    return f"\n[{size - end} more: go on at offset {end}]" if end < size else ""
