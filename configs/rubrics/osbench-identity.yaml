# The scale and the criteria are OSBench's; the wording is ours.
name: osbench-identity
text: >-
  Is each subject that the instruction takes from the inputs the very same one in the generated
  image? Compare faces, build, clothes, colours and markings, except where the instruction
  changes them. A subject that is missing or swapped counts heavily. Be strict. Score 0 for a
  total failure, 1 to 3 if it is mostly wrong, 4 to 6 if it is half right, 7 to 9 for small
  faults, and 10 for none.
roles:
  reference: "Input:"
  prompt: "Instruction:"
  generated: "Generated:"
scale: [0, 10]
