"""Download a SmolLM2 instruct model and write it as a Q8_0 GGUF file for llama-server.

usage: python benchmarks/smollm2_gguf.py {135M|360M|1.7B} OUT.gguf
needs: pip install gguf huggingface_hub numpy
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def read_bf16(path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor of a bfloat16 safetensors file as float32."""
    raw = np.memmap(path, mode="r")
    (length,) = struct.unpack("<Q", raw[:8].tobytes())
    header = json.loads(raw[8 : 8 + length].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, not BF16")
        start, end = (8 + length + offset for offset in entry["data_offsets"])
        bits = np.frombuffer(raw[start:end], np.uint16).astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(weight: np.ndarray, heads: int) -> np.ndarray:
    """The hub stores each head's rotary halves apart; llama.cpp wants them interleaved."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def main(size: str, out: str) -> None:
    repo = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(repo, name)).read_text())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]

    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(repo)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weight in read_bf16(hf_hub_download(repo, "model.safetensors")):
        if name.endswith("q_proj.weight"):
            weight = pair_rotary_rows(weight, heads)
        elif name.endswith("k_proj.weight"):
            weight = pair_rotary_rows(weight, kv_heads)
        target = names.get_name(name, try_suffixes=(".weight",))
        if weight.ndim == 2:
            writer.add_tensor(target, gguf.quants.quantize(weight, q8), raw_dtype=q8)
        else:
            writer.add_tensor(target, weight)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
