"""A real model server on loopback: llama.cpp, with Hugging Face's SmolLM2-135M-Instruct.

The server is `llama-server` from the PATH, or else conda-forge's, installed with micromamba. What
is downloaded or converted stays in the user's cache folder.
"""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import ml_dtypes  # noqa: F401 (it teaches NumPy the weights' bfloat16)
import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from contrib.postgres import free_port
from tests.support.server import eventually

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = platformdirs.user_cache_path("yukta-real-model", appauthor=False, ensure_exists=True)


@contextmanager
def llama_server(log_file):
    """Its address, once it is ready."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [_program(), "--model", _weights(), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "2048", "--threads", "1", "--parallel", "1", "--offline", "--no-ui"]

    def is_ready():
        assert process.poll() is None, log_file.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with log_file.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            eventually(is_ready)
            yield url
        finally:
            process.kill()


def _program():
    prefix = CACHE / "llama.cpp"
    if found := shutil.which("llama-server") or shutil.which("llama-server", path=prefix / "bin"):
        return found
    assert shutil.which("micromamba"), "Put llama-server or micromamba on the PATH"
    install = [
        "create",
        "--yes",
        "--prefix",
        prefix,
        "--channel",
        "conda-forge",
        "llama.cpp=*=cpu*",
    ]
    subprocess.run(["micromamba", *install], check=True)
    return prefix / "bin" / "llama-server"


def _weights():
    path = CACHE / "smollm2-135m-instruct.gguf"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        writer, config = gguf.GGUFWriter(unfinished, "llama"), _json("config.json")
        _describe_network(writer, config)
        _describe_tokenizer(writer, config)
        _add_tensors(writer, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        unfinished.rename(path)
    return path


def _json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def _describe_network(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(writer, config):
    tokenizer = _json("tokenizer.json")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_json("tokenizer_config.json")["chat_template"])


def _add_tensors(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves each head's halves.
            halves = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        precision = np.float32 if tensor.ndim == 1 else np.float16
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.astype(precision))
