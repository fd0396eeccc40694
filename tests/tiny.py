"""Tiny random models of the real architectures, with the real processor classes."""

import json
import shutil
import string
from importlib.resources import files

import torch
import transformers as hf
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file
from tokenizers.pre_tokenizers import ByteLevel

from sics.lite.config import HEAD_FILE, judge_files, load_lite_config
from sics.train.offline_qwen import byte_tokenizer, save_offline_qwen

# vLLM's CPU attention needs a head size of 32.
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.1,
}
ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SMOL_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
INTERNVL_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<IMG_CONTEXT>\\n' }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_qwen(folder):
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]}
    vision = {
        "depth": 2,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 64,
        "fullatt_block_indexes": [1],
    }
    shape = {"text_config": TEXT | {"rope_parameters": rope}, "vision_config": vision}
    config = save_offline_qwen(shape, folder)
    torch.manual_seed(0)
    model = hf.Qwen2_5_VLForConditionalGeneration(config)
    model.generation_config.repetition_penalty = 1.05  # as the real one has
    model.save_pretrained(folder)
    return folder


def save_qwen3(folder):
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [6, 5, 5]}
    text = TEXT | {"head_dim": 32, "rope_parameters": rope | {"mrope_interleaved": True}}
    vision = {
        "depth": 3,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 64,
        "num_position_embeddings": 64,
        "deepstack_visual_indexes": [0, 1],
        "initializer_range": 0.1,
    }
    shape = {"model_type": "qwen3_vl", "text_config": text, "vision_config": vision}
    config = save_offline_qwen(shape | {"tie_word_embeddings": False}, folder)
    torch.manual_seed(0)
    hf.Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
    return folder


def _tokenizer(named, others, **options):
    """A token per byte. `named` are the special tokens that a processor reads as attributes."""
    vocab = {byte: i for i, byte in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = hf.Qwen2Tokenizer(vocab=vocab, merges=[], extra_special_tokens=named, **options)
    tokenizer.add_tokens(others, special_tokens=True)
    return tokenizer


def save_internvl(folder):
    """Like the real one, it cuts an image into tiles, so the number of its tokens varies."""
    named = {"start_image_token": "<img>", "end_image_token": "</img>"}
    named |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer = _tokenizer(named, ["<|im_start|>"], eos_token="<|im_end|>")
    config = hf.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=ENCODER | {"image_size": [56, 56], "patch_size": [14, 14]},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    torch.manual_seed(0)
    hf.InternVLForConditionalGeneration(config).save_pretrained(folder)
    hf.InternVLProcessor(
        image_processor=hf.GotOcr2ImageProcessor(size={"height": 56, "width": 56}, max_patches=4),
        video_processor=hf.InternVLVideoProcessor(),
        tokenizer=tokenizer,
        image_seq_length=4,
        chat_template=INTERNVL_TEMPLATE,
    ).save_pretrained(folder)
    return folder


def save_gemma3(folder):
    """Its sliding window is shorter than a prompt, and its image tokens attend both ways."""
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    named |= {"image_token": "<image_soft_token>"}
    others = ["<start_of_turn>", "<end_of_turn>"]
    tokenizer = _tokenizer(named, others, bos_token="<bos>", eos_token="<eos>")
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 48}
    text = TEXT | layers | {"head_dim": 32, "vocab_size": len(tokenizer)}
    config = hf.Gemma3Config(
        text_config=text | {"pad_token_id": tokenizer.pad_token_id},
        vision_config=ENCODER | {"image_size": 64, "patch_size": 16},
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(0)
    model = hf.Gemma3ForConditionalGeneration(config)
    # It starts at 0, which would hide the images.
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.3)
    model.save_pretrained(folder)
    hf.Gemma3Processor(
        image_processor=hf.Gemma3ImageProcessor(size={"height": 64, "width": 64}),
        tokenizer=tokenizer,
        image_seq_length=4,
        chat_template=(files("trl") / "chat_templates" / "gemma3.jinja").read_text(),
    ).save_pretrained(folder)
    return folder


def save_as_released(qwen, folder):
    """The tiny Qwen2.5-VL as the 7B is stored: a flat config, old key names and bf16 shards."""
    shutil.copytree(qwen, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((qwen / "config.json").read_text())
    config = config.pop("text_config") | config
    rope = config.pop("rope_parameters")
    config["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    config |= {"rope_theta": rope["rope_theta"], "torch_dtype": "bfloat16"}
    for later_key in ("dtype", "layer_types"):
        del config[later_key]
    (folder / "config.json").write_text(json.dumps(config))
    state = hf.AutoModelForImageTextToText.from_pretrained(qwen).bfloat16().state_dict()
    weights = {old_name(name): value.clone() for name, value in state.items()}
    save_torch_state_dict(weights, folder, max_shard_size="200KB")
    return folder


def old_name(name):
    """What a weight or a module of Qwen2.5-VL was called before transformers 4.52."""
    return name.replace("model.language_model.", "model.").replace("model.visual.", "visual.")


def save_smolvlm(folder):
    special = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer = byte_tokenizer(special, "<end_of_utterance>")
    config = hf.Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=ENCODER | {"image_size": 64, "patch_size": 16},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    hf.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    hf.Idefics3Processor(
        image_processor=hf.Idefics3ImageProcessor(max_image_size={"longest_edge": 64}),
        tokenizer=tokenizer,
        image_seq_len=4,
        chat_template=SMOL_TEMPLATE,
    ).save_pretrained(folder)
    return folder


def _cached(cache, name, revision):
    """Where the hub client looks for the real model."""
    repository = cache / f"models--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(revision)
    torch.manual_seed(0)
    return repository / "snapshots" / revision


def cache_dinov2(cache):
    """As wide as the real one, so that the shipped probe fits it."""
    torch.manual_seed(0)
    student = load_lite_config()
    folder = _cached(cache, student.finder, student.finder_revision)
    config = hf.Dinov2Config(
        hidden_size=384, mlp_ratio=1, num_hidden_layers=1, num_attention_heads=2
    )
    hf.Dinov2Model(config).save_pretrained(folder)
    hf.BitImageProcessor().save_pretrained(folder)
    return folder


def cache_siglip(cache):
    """As wide as the real one, so that the shipped head fits it."""
    student = load_lite_config()
    folder = _cached(cache, student.encoder, student.encoder_revision)
    vision = ENCODER | {"hidden_size": 768, "image_size": 64, "patch_size": 16}
    torch.manual_seed(0)
    model = hf.SiglipVisionModel(hf.SiglipVisionConfig(**vision))
    # A random embedding would be taken for a person half of the time.
    an_object = load_file(judge_files("lite").folder / HEAD_FILE)["person_prompts"][1, 0]
    with torch.no_grad():
        size = model(torch.rand(1, 3, 64, 64)).pooler_output.norm()
        model.head.mlp.fc2.bias += size * an_object
    model.save_pretrained(folder)
    hf.SiglipImageProcessor().save_pretrained(folder)
    return folder


def _lean_together(*projections):
    """So that cosines are above 0, as a trained model's are."""
    with torch.no_grad():
        for norm, matrix in projections:
            norm.bias.fill_(1)
            matrix += 0.2


def save_clip(folder):
    torch.manual_seed(0)
    words = [*string.ascii_lowercase, *(f"{c}</w>" for c in string.ascii_lowercase)]
    vocabulary = {word: n for n, word in enumerate([*words, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    text = ENCODER | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=ENCODER, projection_dim=16))
    _lean_together(
        (model.text_model.final_layer_norm, model.text_projection.weight),
        (model.vision_model.post_layernorm, model.visual_projection.weight),
    )
    model.save_pretrained(folder)
    hf.CLIPProcessor(hf.CLIPImageProcessor(), tokenizer).save_pretrained(folder)
    return folder


def save_hps(folder):
    """A checkpoint in HPS's format, and the file of its architecture."""
    import open_clip

    torch.manual_seed(0)
    config = open_clip.get_model_config("ViT-H-14") | {"embed_dim": 16}
    config["vision_cfg"] |= {"image_size": 32, "patch_size": 8, "layers": 1, "width": 80}
    config["text_cfg"] |= {"layers": 1, "width": 32}
    model = open_clip.CLIP(**config)
    _lean_together(
        (model.ln_final, model.text_projection), (model.visual.ln_post, model.visual.proj)
    )
    torch.save({"state_dict": model.state_dict()}, folder / "hps.pt")
    (folder / "tiny.json").write_text(json.dumps(config))
    return folder / "hps.pt", folder / "tiny.json"


def save_embedder(folder):
    """A BERT that reads letters, with the files of a sentence-transformers model."""
    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    hf.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    hf.BertModel(hf.BertConfig(**ENCODER, vocab_size=len(tokens))).save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder
