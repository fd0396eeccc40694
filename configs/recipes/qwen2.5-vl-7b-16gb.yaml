# QLoRA, for one GPU with 16 GB of memory, such as a T4 or an RTX 4060 Ti. It needs the qlora extra.
# The other values are those of qwen2.5-vl-7b-1gpu. A GPU without bf16 computes in fp32.
model: Qwen/Qwen2.5-VL-7B-Instruct
quantization: nf4
batch_size: 1
digit_weight: 0.25
squared_error_weight: 0.1
lora_rank: 16
lora_alpha: 32
schedule: cosine
warmup_steps: 0.1
max_pixels: 262144
precision: auto
activation_checkpointing: true

# Fitted to the number of examples and of GPUs, to give a few hundred steps.
global_batch_size: auto
learning_rate: auto
epochs: auto
