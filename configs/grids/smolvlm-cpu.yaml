# For scripts/ablate.py. Each run changes one thing in the first, and all take as many steps.
# They are short, so every step goes to the rated examples, which are what the changes act on.
every: {max_steps: 230, eval_steps: 230, lite_pairs: 0}
runs:
  recipe: {}
  no-explanation: {explanations: false}
  explanation-first: {reply_order: explanation-first}
  plain-loss: {digit_weight: 0, squared_error_weight: 0}
  quarter-data: {data_share: 0.25}
