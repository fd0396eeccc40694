# The scale and the criteria are LITHE's; the wording is ours.
name: lithe-sc40
text: >-
  The references share one target: an outfit, a lighting, a pose, or a painter's or an anime
  style. Score the generated image on each of these, from 1, very poor, to 5, excellent. TF: it
  reproduces that target faithfully. PF: the image shows what the prompt asks for. VQ: it is
  clear, coherent and free of artefacts. In the explanation, describe what the generated image
  shows.
roles:
  reference: "Reference:"
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 5]
dimensions: [TF, PF, VQ]
