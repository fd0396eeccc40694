# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-long-text
text: >-
  The prompt is long and detailed. Go through its details one by one. How many of them does the
  image get right, and does it contradict any? The prompt may be in English or Chinese. Leave
  beauty aside. Score from 1, unrelated, to 10, with nothing amiss, and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
