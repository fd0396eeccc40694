# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-style
text: >-
  The prompt asks for an artistic or photographic style. Does the image have that style's
  technique, palette and forms throughout, while it shows the content asked for? The prompt may
  be in English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with nothing
  amiss, and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
