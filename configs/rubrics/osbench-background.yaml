# The scale and the criteria are OSBench's; the wording is ours.
name: osbench-background
text: >-
  The inputs are a scene and the subjects to put into it. Outside the part that the instruction
  edits, is the generated image still that scene? Compare objects, layout, light, colour and
  texture, and look for seams. Leave aside the edited subjects. Be strict. Score 0 for a total
  failure, 1 to 3 if it is mostly wrong, 4 to 6 if it is half right, 7 to 9 for small faults,
  and 10 for none.
roles:
  reference: "Input:"
  prompt: "Instruction:"
  generated: "Generated:"
scale: [0, 10]
