# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-aesthetic
text: >-
  How good does this image look? Consider framing, light, colour and clarity, and any malformed
  bodies, objects or other artefacts. Score from 1, very poor, to 10, outstanding, and explain
  in one sentence.
roles:
  generated: "Generated:"
scale: [1, 10]
