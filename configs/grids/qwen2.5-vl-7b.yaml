# An ablation grid for scripts/ablate.py and the qwen2.5-vl-7b-ordinal recipe. It has not been run.
# With 5,000 pairs, 60 steps are three epochs.
every: {max_steps: 60}
runs:
  recipe: {}
  no-explanation: {explanations: false}
  explanation-first: {reply_order: explanation-first}
  plain-loss: {digit_weight: 0, squared_error_weight: 0}
  quarter-data: {data_share: 0.25}
  lite-pairs: {lite_pairs: 1.25, group_size: 4}
