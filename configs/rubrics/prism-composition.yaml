# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-composition
text: >-
  The prompt arranges several things. Does the image have each of them, in the right number,
  with its own attributes, and in the stated position to the others? The prompt may be in
  English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with nothing amiss,
  and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
