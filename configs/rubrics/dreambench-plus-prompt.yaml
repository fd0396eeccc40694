# The scale and the criteria are DreamBench++'s; the wording is ours.
name: dreambench-plus-prompt
text: >-
  Does the generated image show what the prompt asks for? Check that each thing it names is
  there, is shown rightly, and stands in the setting and relations that it describes. Score how
  far the prompt is followed: 0 not at all, 1 slightly, 2 in part, 3 mostly, 4 fully.
roles:
  prompt: "Prompt:"
  generated: "Generated:"
scale: [0, 4]
