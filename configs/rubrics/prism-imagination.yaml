# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-imagination
text: >-
  The prompt describes something that does not exist. Does the image make that idea visible and
  coherent, with each of its unlikely parts, rather than fall back on something ordinary? The
  prompt may be in English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with
  nothing amiss, and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
