"""Writes the folder that OpenVINO GenAI loads: the model, its config files, and its tokenizer's IR."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphferry.errors import InvalidModelError
from graphferry.graph import Model
from graphferry.plugin import Export
from graphferry_ir._write.writer import write

_GENERATION = "generation_config.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_CONFIGS = (
    *_VOCABULARIES, "added_tokens.json", "chat_template.jinja", "chat_template.json", "config.json",
    "merges.txt", "special_tokens_map.json", "tokenizer_config.json",
)  # fmt: skip
_TOKENIZER = [
    f"openvino_{name}.{suffix}" for name in ("tokenizer", "detokenizer") for suffix in ("xml", "bin")
]
_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")
_SEARCH = "do_sample length_penalty max_length num_beams repetition_penalty temperature top_k top_p".split()
_CONVERT_TOKENIZER = """
from importlib.metadata import entry_points
entry_points(group="console_scripts")["convert_tokenizer"].load()()
"""
"""Runs the command that openvino-tokenizers installs, whose module differs between releases."""


def write_folder(model: Model, export: Export) -> None:
    source, folder = _config_folder(model), export.path.parent
    vocabulary = model.graph.outputs[0].shape[-1]
    generation = _generation_config(source, vocabulary if isinstance(vocabulary, int) else 2**31 - 1, export)
    # Left to itself, the CPU device rounds the cache to 8 bits.
    write(model, export, {"KV_CACHE_PRECISION": "f16"})
    is_apart = source is not None and source.resolve() != folder.resolve()
    for name in _CONFIGS if source and is_apart else ():
        _copy(source and source / name, export)
    if generation is not None and (is_apart or not source or not (source / _GENERATION).exists()):
        export.open(folder / _GENERATION).write(json.dumps(generation, indent=2).encode() + b"\n")
    elif source and is_apart:
        _copy(source / _GENERATION, export)
    if lack := _write_tokenizer(source, export):
        export.note(f"The folder generates from token ids only: {lack}")
        if (folder / _TOKENIZER[0]).exists():
            export.warn(f"{folder / _TOKENIZER[0]} is from earlier; delete it unless it is this model's")


def _config_folder(model: Model) -> Path | None:
    """Where the source's config files lie. Hub repositories keep the model a level below them."""
    if not model.source_files:
        return None
    folder = model.source_files[-1].parent
    is_bare = not any((folder / name).is_file() for name in (*_CONFIGS, _GENERATION, "genai_config.json"))
    return folder.parent if is_bare and folder.name.lower() == "onnx" else folder


def _copy(file: Path | None, export: Export) -> None:
    if file and file.is_file():
        with file.open("rb") as reader:
            shutil.copyfileobj(reader, export.open(export.path.with_name(file.name)))


def _read_json(folder: Path | None, name: str) -> dict[str, Any]:
    if not folder or not (folder / name).is_file():
        return {}
    try:
        found = json.loads((folder / name).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidModelError(f"cannot read {folder / name}: {error}") from error
    if not isinstance(found, dict):
        raise InvalidModelError(f"{folder / name} does not hold a JSON object")
    return found


def _picked(config: object, names: Iterable[str]) -> dict[str, Any]:
    return {k: config[k] for k in names if config.get(k) is not None} if isinstance(config, dict) else {}


def _generation_config(source: Path | None, vocabulary: int, export: Export) -> dict[str, Any] | None:
    """The generation config to write, or None if the source's own will do. GenAI needs an end token."""
    own = _read_json(source, _GENERATION)
    if own.get("eos_token_id") is not None:
        return None
    builder, config = _read_json(source, "genai_config.json"), _read_json(source, "config.json")
    found = _picked(config.get("text_config"), _TOKENS) | _picked(config, _TOKENS)
    found |= _picked(builder.get("model"), _TOKENS) | _picked(builder.get("search"), _SEARCH)
    found |= _picked(own, own)
    if "eos_token_id" not in found:
        export.warn(f"no config file beside the source names an end token; set eos_token_id in {_GENERATION}")
        found["eos_token_id"] = vocabulary  # No token has this id.
    return found


def _write_tokenizer(source: Path | None, export: Export) -> str:
    """Add the IR of the tokenizer and the detokenizer, or say what is lacking for that.

    Their converter gets a process of its own, since importing it alters `openvino.Core`.
    """
    if not source or not any((source / name).is_file() for name in _VOCABULARIES):
        return "for text, put the tokenizer's files beside the source and convert again"
    if not all(map(importlib.util.find_spec, ("openvino_tokenizers", "transformers"))):
        return "for text, run pip install 'graphferry[tokenizer]' and convert again"
    with tempfile.TemporaryDirectory() as made:
        arguments = [str(source.resolve()), "--with-detokenizer", "--left-padding", "-o", made]
        quiet = {"HF_HUB_OFFLINE": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
        run = subprocess.run(
            [sys.executable, "-P", "-c", _CONVERT_TOKENIZER, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | quiet,
        )
        files = [Path(made, name) for name in _TOKENIZER]
        if run.returncode or not all(file.is_file() for file in files):
            cause = run.stderr.strip().rpartition("\n")[2]
            export.warn(f"openvino-tokenizers could not convert the tokenizer in {source}: {cause}")
            return "its tokenizer could not be converted"
        for file in files:
            _copy(file, export)
    return ""
