"""llama.cpp on the same checkpoint, with weights of the same number of bits."""

import ctypes
import json
import time
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  # Gives NumPy the bfloat16 of the checkpoint.
import numpy as np
from safetensors.numpy import load_file

TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def write_float32(folder, path):
    config = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
    layers, writer = config["num_hidden_layers"], gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")  # It is given tokens, and never text.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    width = config["hidden_size"] // config["num_attention_heads"]
    for name, array in load_file(Path(folder, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's rotary embedding pairs adjacent elements. The checkpoint's pairs the two
            # halves.
            array = (
                array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
            )
        writer.add_tensor(names.get_name(name, (".weight",)), array.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@llama_cpp.llama_log_callback
def _silence(*_):
    pass


class LlamaCpp:
    """`source` is the file from `write_float32`. llama.cpp's quantiser converts it to `width`."""

    def __init__(self, source, width, threads, capacity):
        llama_cpp.llama_log_set(_silence, None)
        llama_cpp.llama_backend_init()
        path = source if width == "float32" else source.with_stem(width)
        if not path.exists():
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{TYPES[width]}")
            if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
                raise RuntimeError(f"llama.cpp could not write {TYPES[width]}")
        self._model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = capacity, threads, threads
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._batch = llama_cpp.llama_batch_init(capacity, 0, 1)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(self._model)
        )

    def close(self):
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)

    def _logits(self, tokens, start, rows=1):
        """The logits of the last `rows` of `tokens`. The first token is at position `start`."""
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        batch = self._batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index] = token, start + index
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
            batch.logits[index] = index >= len(tokens) - rows
        if llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(
            llama_cpp.llama_get_logits(self._context), (rows, self._vocabulary)
        )

    def score(self, tokens):
        return self._logits(tokens, 0, len(tokens)).copy()

    def timed_run(self, prompt, steps):
        start = time.perf_counter()
        token = int(self._logits(prompt, 0).argmax())
        middle = time.perf_counter()
        for position in range(len(prompt), len(prompt) + steps):
            token = int(self._logits([token], position).argmax())
        end = time.perf_counter()
        return {"prefill": len(prompt) / (middle - start), "decode": steps / (end - middle)}
