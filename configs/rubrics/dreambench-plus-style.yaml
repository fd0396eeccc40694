# The scale and the criteria are DreamBench++'s; the wording is ours.
name: dreambench-plus-style
text: >-
  Is the generated image made in the reference's style? Compare palette, strokes and lines,
  medium, light and mood. What it depicts may differ. Score how far the style is kept: 0 not at
  all, 1 slightly, 2 in part, 3 mostly, 4 fully.
roles:
  reference: "Reference:"
  generated: "Generated:"
scale: [0, 4]
