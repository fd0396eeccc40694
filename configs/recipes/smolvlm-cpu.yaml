# For a laptop or any machine without a GPU.
model: HuggingFaceTB/SmolVLM-256M-Instruct
global_batch_size: 4
batch_size: 4
learning_rate: 1.0e-3
schedule: linear
warmup_steps: 15
epochs: 1
lora_rank: 16
lora_alpha: 32

# This model does not learn to ignore the background from a few hundred pairs.
subject_crop: true

# The score is only one token in a reply of about fifty, so it gets extra weight in the loss.
digit_weight: 0.25
squared_error_weight: 0.1

# The model quickly memorises a few hundred pairs. Pseudo-labelled pairs of the same images are new
# each time, and cost less because they have no explanation.
lite_pairs: 3
group_size: 2
