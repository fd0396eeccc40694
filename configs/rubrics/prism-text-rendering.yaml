# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-text-rendering
text: >-
  The prompt asks for writing in the image. Is every character there, rightly spelled and
  legible, in the place and the lettering asked for, with no stray writing? The prompt may be in
  English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with nothing amiss,
  and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
