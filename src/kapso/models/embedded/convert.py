"""This module converts safetensors from Hugging Face to the quantised GGUF that llama.cpp reads."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from kapso.errors import InputError

QUANTISATION = gguf.GGMLQuantizationType.Q8_0
STORED_TYPES = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
# llama.cpp has its tokenizers built in and picks one by name. This is the one named "smollm".
SMOLLM_SPLITTING = ["Digits", "ByteLevel"]


def check_convertible(folder: Path) -> None:
    """Raise `InputError` for a model that `convert` would get wrong. Only small files are read."""
    config, tokenizer = _read(folder, "config.json"), _read(folder, "tokenizer.json")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    plain_llama = config.get("model_type") == "llama" and not config.get("rope_scaling")
    if not plain_llama or [step["type"] for step in steps] != SMOLLM_SPLITTING:
        raise InputError(
            "only the SmolLM2 family is read from safetensors. Name a GGUF file or repository "
            "instead; most models have one on Hugging Face, with a name that ends in -GGUF."
        )


def convert(folder: Path, target: Path) -> None:
    """Write the model in `folder` to the GGUF file `target`."""
    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, config)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for name, data in pool.map(partial(_convert_tensor, config), _tensors(folder)):
            writer.add_tensor(name, data, raw_dtype=QUANTISATION if data.ndim > 1 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(folder: Path, name: str) -> dict[str, Any]:
    path = folder / name
    return json.loads(path.read_bytes()) if path.exists() else {}


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in ids])
    kind = gguf.TokenType
    writer.add_token_types([kind.CONTROL if index in added else kind.NORMAL for index in ids])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    for path in sorted(folder.glob("model*.safetensors")):
        with gguf.utility.SafetensorsLocal(path) as tensors:
            for name, tensor in tensors.items():
                yield (
                    name,
                    tensor.mmap_bytes().view(STORED_TYPES[tensor.dtype]).reshape(tensor.shape),
                )


def _convert_tensor(
    config: dict[str, Any], tensor: tuple[str, NDArray[Any]]
) -> tuple[str, NDArray[Any]]:
    name, data = tensor
    if name.endswith("q_proj.weight"):
        data = _interleave(data, config["num_attention_heads"])
    elif name.endswith("k_proj.weight"):
        data = _interleave(data, config["num_key_value_heads"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    renamed = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
    if data.ndim == 1:
        return renamed, _floats(data)
    # A few rows at a time stay in the processor's cache.
    chunks = np.array_split(data, max(1, data.size // 2**17))
    return renamed, np.concatenate([gguf.quantize(_floats(rows), QUANTISATION) for rows in chunks])


def _floats(data: NDArray[Any]) -> NDArray[np.float32]:
    if data.dtype == np.uint16:  # bfloat16, which NumPy lacks, is the upper half of a float32.
        return (data.astype(np.uint32) << 16).view(np.float32)
    return np.array(data, dtype=np.float32)


def _interleave(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder each attention head's rows for llama.cpp.

    Transformers rotates a head's two halves against each other, and llama.cpp adjacent rows.
    """
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
