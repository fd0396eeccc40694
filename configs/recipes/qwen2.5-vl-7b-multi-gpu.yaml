# For several GPUs with bf16 and at least 40 GB each, such as A100s.

# From the DSH-Bench paper.
model: Qwen/Qwen2.5-VL-7B-Instruct

# Our choice, not tuned for this model.
batch_size: 4
digit_weight: 0.25
squared_error_weight: 0.1
lora_rank: 16
lora_alpha: 32
schedule: cosine
warmup_steps: 0.1
max_pixels: 262144
precision: bf16
activation_checkpointing: true

# Examples with the same reference share one pass over it.
group_size: 4

# Fitted to the number of examples and of GPUs, to give a few hundred steps.
global_batch_size: auto
learning_rate: auto
epochs: auto
