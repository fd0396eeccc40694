# The scale and the criteria are DreamBench++'s; the wording is ours.
name: dreambench-plus-subject
text: >-
  Has the generated image kept the reference's main subject? Compare its outline, colours and
  surface, and the face of a person or an animal. Pose and setting may differ. Score how far it
  is kept: 0 not at all, 1 slightly, 2 in part, 3 mostly, 4 fully.
roles:
  reference: "Reference:"
  generated: "Generated:"
scale: [0, 4]
