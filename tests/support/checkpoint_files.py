"""Writes checkpoints as PyTorch, whisper.cpp and PEFT lay them out, without any of the three.

tests/reference has the same forms from their real writers.
"""

import io
import json
import pickle
import re
import struct
import zipfile

import gguf
import numpy as np
from safetensors.numpy import save_file

OPENAI_NAMES = {
    "^model.": "",
    "embed_positions.weight": "positional_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn.q_proj": "attn.query",
    "self_attn.k_proj": "attn.key",
    "self_attn.v_proj": "attn.value",
    "self_attn.out_proj": "attn.out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def openai_name(name):
    for pattern, replacement in OPENAI_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def openai_dims(config):
    return {
        "n_audio_ctx": config["max_source_positions"],
        "n_audio_state": config["d_model"],
        "n_audio_head": config["encoder_attention_heads"],
        "n_audio_layer": config["encoder_layers"],
        "n_mels": config["num_mel_bins"],
    }


FAIRSEQ_NAMES = {
    r"(conv_layers\.\d)\.conv": r"\1.0",
    r"(conv_layers\.\d)\.layer_norm": r"\1.2",
    "feature_projection.layer_norm": "layer_norm",
    "feature_projection.projection": "post_extract_proj",
    "pos_conv_embed.conv": "pos_conv.0",
    "masked_spec_embed": "mask_emb",
    r"(\.layers\.\d)\.layer_norm": r"\1.self_attn_layer_norm",
    r"\.attention\.": ".self_attn.",
    "feed_forward.intermediate_dense": "fc1",
    "feed_forward.output_dense": "fc2",
    "gru_rel_pos_linear": "grep_linear",
    "gru_rel_pos_const": "grep_a",
    "rel_attn_embed": "relative_attention_bias",
}


def fairseq_names(tensors):
    has_layer_norms, renamed = "feature_extractor.conv_layers.1.layer_norm.bias" in tensors, {}
    for name, tensor in tensors.items():
        for pattern, replacement in FAIRSEQ_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[re.sub(r"(_layers\.\d\.2)", r"\1.1", name) if has_layer_norms else name] = tensor
    return renamed


def fairseq_sizes(toy):
    return {
        "encoder_attention_heads": toy.config["num_attention_heads"],
        "layer_norm_first": toy.config["do_stable_layer_norm"],
        "conv_feature_layers": "[(72,10,5)] + [(72, 8, 4)] + [(72,4,4)] * 2",
    }


def torchaudio_names(tensors, kind):
    renamed = {
        n.replace("encoder.", "encoder.transformer.").replace(
            "feature_proj", "encoder.feature_proj"
        ): t
        for n, t in tensors.items()
        if n != "masked_spec_embed"
    }
    for name in [name for name in renamed if kind == "wavlm" and "q_proj" in name]:
        parts = [renamed.pop(name.replace("q_proj", f"{x}_proj")) for x in "qkv"]
        renamed[name.replace("q_proj.", "attention.in_proj_")] = np.concatenate(parts)
        output = name.replace("q_proj", "out_proj")
        renamed[output.replace("out_proj", "attention.out_proj")] = renamed.pop(output)
    return renamed


def pickled(value, protocol=2):
    """To be spliced into another. It keeps no memo, whose numbers would clash."""
    (pickler := pickle.Pickler(file := io.BytesIO(), protocol)).fast = True
    pickler.dump(value)
    return file.getvalue()[2:-1]


def pickled_tensor(key, size, shape, strides, offset=0):
    storage = b"(" + pickled("storage") + b"ctorch\nFloatStorage\n"
    storage += pickled(key) + pickled("cpu") + pickled(size) + b"tQ"
    rest = b"".join(map(pickled, (offset, shape, strides, False)))
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + rest
        + b"ccollections\nOrderedDict\n)RtR"
    )


def write_torch(path, tensors, dims=None, legacy=False, lies=(), under=None, beside=(), protocol=2):
    """`lies` replaces part of the first tensor's description.

    The tensors go `under` a key, and the items of `beside` next to that or to them.
    """
    under, beside = ("model_state_dict", {"dims": dims}) if dims else (under, dict(beside))
    others = b"".join(pickled(key) + pickled(value, protocol) for key, value in beside.items())
    items = b""
    for key, (name, array) in enumerate(tensors.items()):
        layout = {"shape": array.shape, "strides": tuple(s // 4 for s in array.strides)}
        items += pickled(name) + pickled_tensor(str(key), array.size, **layout | dict(lies))
        lies = ()
    state = b"ccollections\nOrderedDict\n)R(" + items + (b"" if under else others) + b"u"
    if under:
        state = b"}(" + others + pickled(under) + state + b"u"
    data, storages = b"\x80\x02" + state + b".", [array.tobytes("A") for array in tensors.values()]
    if legacy:
        before = b"".join(pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {}))
        keys = pickle.dumps([str(key) for key in range(len(storages))], 2)
        path.write_bytes(
            before + data + keys + b"".join(struct.pack("<q", len(s) // 4) + s for s in storages)
        )
        return path
    return write_archive(path, data, storages)


def write_archive(path, data, storages=()):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), data)
        for key, storage in enumerate(storages):
            archive.writestr(zipfile.ZipInfo(f"archive/data/{key}"), storage)
    return path


def write_whisper_cpp(path, toy, kind="F16"):
    """Returns the tensors as the file holds them."""
    context, width, heads, layers, mels = openai_dims(toy.config).values()
    kind, file, stored = gguf.GGMLQuantizationType[kind], io.BytesIO(), {}
    ftype = 1 if kind.name == "F16" else 2000 + kind
    file.write(
        struct.pack(
            "<12i", 0x67676D6C, 2, context, width, heads, layers, 448, width, heads, 1, mels, ftype
        )
    )
    file.write(struct.pack("<2i", mels, 201) + bytes(4 * mels * 201))
    file.write(struct.pack("<2i", 2, 1) + b"a" + struct.pack("<i", 2) + b"bc")
    for theirs, array in toy.tensors.items():
        name = openai_name(theirs)
        is_matrix = array.ndim == 2 and "positional" not in name
        own = kind if is_matrix else gguf.GGMLQuantizationType(int(array.ndim == 3))
        data = gguf.quantize(array, own)
        stored[theirs] = gguf.dequantize(data, own)
        shape = (*array.shape, 1) if re.search(r"conv\d.bias", name) else array.shape
        file.write(struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), own, *shape[::-1]))
        file.write(name.encode() + data.tobytes())
    path.write_bytes(file.getvalue())
    return stored


def write_shards(folder, toy, form="model.safetensors"):
    toy.save(folder)
    (folder / "model.safetensors").unlink()
    shards = {n: "decoder" if "decoder" in n else f"part{i % 2}" for i, n in enumerate(toy.tensors)}
    for shard in set(shards.values()):
        part = {name: toy.tensors[name] for name in shards if shards[name] == shard}
        if form == "model.safetensors":
            save_file(part, folder / shard)
        else:
            write_torch(folder / shard, part)
    (folder / f"{form}.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def write_adapter(folder, toy, **config):
    """A rank-2 adapter of one product. Returns the base's tensors with it merged."""
    random, module = np.random.default_rng(5), "model.encoder.layers.1.fc1"
    outputs, inputs = toy.tensors[f"{module}.weight"].shape
    down, up = (random.normal(0, 0.2, shape).astype("f4") for shape in ((2, inputs), (outputs, 2)))
    factors = {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    factors |= {name.replace("encoder", "decoder"): values + 1 for name, values in factors.items()}
    folder.mkdir(exist_ok=True)
    save_file(
        {f"base_model.model.{n}": t for n, t in factors.items()},
        folder / "adapter_model.safetensors",
    )
    plain = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": str(toy.path)}
    (folder / "adapter_config.json").write_text(json.dumps(plain | config))
    return toy.tensors | {f"{module}.weight": toy.tensors[f"{module}.weight"] + 3 * up @ down}
