"""Checks the module structure that docs/architecture.md describes.

A layer imports only the layers listed for it, no files import each other in a cycle, and `unsafe`
stays within its border. Re-exports are followed to the defining file. Unit tests are exempt from
the rules on imports.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED_MODULES = {"error", "limits", "types"}
LOWER_LAYERS = {
    "error": set(),
    "limits": set(),
    "types": set(),
    "runtime": set(),
    "cuda": {"runtime"},
    "frame": {"cuda"},
    "tensor": {"runtime", "cuda"},
    "plan": set(),
    "model": {"runtime", "plan"},
    "decode": {"runtime", "cuda", "frame"},
    "backend": {"runtime", "cuda", "frame", "plan"},
    "text": {"runtime", "plan", "model", "tensor"},
}
ALLOWED_IMPORTS = {
    **LOWER_LAYERS,
    "pipeline": {*LOWER_LAYERS},
    "api": {*LOWER_LAYERS, "pipeline"},
    "dataset": {*LOWER_LAYERS, "pipeline", "api"},
}
# These import only from the crate root, which exports the public API.
PUBLIC_API_CLIENTS = {"cli", "bin"}
UNSAFE_BORDER = [
    "src/runtime/*",
    "src/cuda/*",
    "src/frame/*",
    "src/tensor/*",
    "src/backend/cpu/*",
    "src/backend/cuda/*",
    "src/decode/ffmpeg/*",
    "src/decode/image/jpeg/libjpeg.rs",
    "src/decode/image/webp/libwebp.rs",
    "python/src/ffi/*",
]

ModulePath = tuple[str, ...]


def strip_comments_and_strings(source: str) -> str:
    return re.sub(r"""'\\?"'|"(?:\\.|[^"\\])*"|//[^\n]*""", "", source, flags=re.DOTALL)


def expand_use_tree(tree: str) -> Iterator[ModulePath]:
    """Yields each path of a `use` tree such as `a::{b, c::{d, e}}`."""
    prefixes: list[ModulePath] = [()]
    segments: ModulePath = ()
    for token in [*re.findall(r"\w+|[{},*]", re.sub(r"\bas \w+", "", tree)), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + segments)
        elif token not in ",}":
            segments += (token,)
            continue
        elif segments:
            yield prefixes[-1] + (() if segments == ("self",) else segments)
        if token == "}":
            prefixes.pop()
        segments = ()


class Crate:
    """The imports between the files below `source_directory`."""

    def __init__(self, source_directory: Path) -> None:
        self.files: dict[ModulePath, Path] = {}
        for file in sorted(source_directory.rglob("*.rs")):
            parts = file.relative_to(source_directory).with_suffix("").parts
            if not {"tests", "bin"} & set(parts):
                self.files[tuple(part for part in parts if part not in ("mod", "lib"))] = file
        self.imports: dict[ModulePath, list[ModulePath]] = {}
        self.aliases: dict[ModulePath, list[ModulePath]] = {}
        self.sources: dict[ModulePath, str] = {}
        for module, file in self.files.items():
            self.parse_file(module, file)

    def parse_file(self, module: ModulePath, file: Path) -> None:
        source = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", file.read_text())[0]
        source = re.sub(r"pub\(in [\w:]+\)", "pub", strip_comments_and_strings(source))
        use_pattern = r"(pub(?:\(\w+\))? )?\buse ([^;]+);"
        self.sources[module] = body = re.sub(use_pattern, "", source)
        inline_paths = re.findall(r"(?<![\w:$])[a-z_]\w*(?:::\w+)+", body)
        declarations = re.findall(use_pattern, source) + [("", path) for path in inline_paths]
        self.imports[module], self.aliases[module] = [], []
        for visibility, tree in declarations:
            for path in filter(
                None, (self.make_absolute(module, p) for p in expand_use_tree(tree))
            ):
                self.aliases[module].append(path)
                if not visibility or re.search(rf"\b{re.escape(path[-1])}\b", body):
                    self.imports[module].append(path)

    def make_absolute(self, module: ModulePath, path: ModulePath) -> ModulePath | None:
        """Returns `path` relative to the crate root, or None if it names another crate."""
        if path[0] in ("crate", "self"):
            return (module if path[0] == "self" else ()) + path[1:]
        if path[0] == "super":
            depth = path.count("super")
            return module[: len(module) - depth] + path[depth:]
        return module + path if module + path[:1] in self.files else None

    def resolve(self, path: ModulePath) -> ModulePath:
        """Returns the module whose file defines the item at `path`."""
        length = max(length for length in range(len(path) + 1) if path[:length] in self.files)
        module, rest = path[:length], path[length:]
        definition = rf"\b(struct|enum|trait|type|fn|const|static) {re.escape(''.join(rest[:1]))}\b"
        if rest and not re.search(definition, self.sources[module]):
            for alias in self.aliases[module]:
                if alias[-1] == rest[0] and alias != path[: length + 1]:
                    return self.resolve(alias + rest[1:])
        return module


def find_cycles(crate: Crate) -> Iterator[str]:
    graph = {
        module: {crate.resolve(path) for path in paths} - {module}
        for module, paths in crate.imports.items()
    }
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            names = (str(crate.files[module].relative_to(ROOT)) for module in cycle)
            yield "import cycle: " + " -> ".join(names)
            graph[cycle[0]].remove(cycle[1])


def find_layer_violations(crate: Crate) -> Iterator[str]:
    for module, file in crate.files.items():
        name = file.relative_to(ROOT)
        if not module:
            continue
        layer = module[0]
        if layer not in ALLOWED_IMPORTS and layer not in PUBLIC_API_CLIENTS:
            yield f"{name}: {layer} is not a layer"
            continue
        for path in sorted(set(crate.aliases[module])):
            is_public = path[:1] not in crate.files
            if layer in PUBLIC_API_CLIENTS:
                is_allowed = is_public or path[0] == layer
            else:
                is_allowed = path[0] in {layer} | SHARED_MODULES | ALLOWED_IMPORTS[layer]
            if not is_allowed:
                yield f"{name}: {layer} must not import crate::{'::'.join(path)}"


def find_unsafe_violations() -> Iterator[str]:
    for file in sorted([*ROOT.glob("src/**/*.rs"), *ROOT.glob("python/src/**/*.rs")]):
        name = str(file.relative_to(ROOT))
        has_unsafe = re.search(r"\bunsafe\b", strip_comments_and_strings(file.read_text()))
        if has_unsafe and not any(fnmatch(name, pattern) for pattern in UNSAFE_BORDER):
            yield f"{name}: unsafe is outside its border"


def main() -> None:
    library, binding = Crate(ROOT / "src"), Crate(ROOT / "python/src")
    violations = [
        *find_layer_violations(library),
        *find_cycles(library),
        *find_cycles(binding),
        *find_unsafe_violations(),
    ]
    sys.exit("\n".join(violations) or 0)


if __name__ == "__main__":
    main()
