# The scale and the criteria are PRISM-Bench's; the wording is ours.
name: prism-entity
text: >-
  The prompt names real people, places, characters or products. Does the image show those very
  ones, recognisably and with the right features, in the situation described? The prompt may be
  in English or Chinese. Leave beauty aside. Score from 1, unrelated, to 10, with nothing amiss,
  and explain in one sentence.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 10]
