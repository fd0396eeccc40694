# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-affection
text: >-
  The prompt asks for a feeling or an atmosphere. Does the image convey that very one, through
  its faces, gestures, light and colour, while it shows the content asked for? The prompt may be
  in English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with nothing amiss,
  and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
