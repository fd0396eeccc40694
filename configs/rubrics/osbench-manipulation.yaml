# The scale and the criteria are OSBench's; the wording is ours.
name: osbench-manipulation
text: >-
  The inputs are a scene and the subjects to put into it. Has the generated image made the edit
  that the instruction asks for, with those very subjects, in the right place and in a pose that
  fits the scene? Leave aside the rest of the scene. Be strict. Score 0 for a total failure, 1
  to 3 if it is mostly wrong, 4 to 6 if it is half right, 7 to 9 for small faults, and 10 for
  none.
roles:
  reference: "Input:"
  prompt: "Instruction:"
  generated: "Generated:"
scale: [0, 10]
