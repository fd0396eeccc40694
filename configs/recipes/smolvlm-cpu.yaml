# For a laptop or any machine with no GPU.
model: HuggingFaceTB/SmolVLM-256M-Instruct
global_batch_size: 4
batch_size: 4
learning_rate: 1.0e-3
schedule: linear
warmup_steps: 15
epochs: 4
lora_rank: 16
lora_alpha: 32
lora_whitening: 64

# Plain SFT gives the score one token in fifty.
digit_weight: 0.25
squared_error_weight: 0.1

# A few hundred pairs are soon learnt by heart. New pairings of their images are not.
lite_pairs: 1
group_size: 2
