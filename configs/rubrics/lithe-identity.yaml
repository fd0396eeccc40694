# The scale and the criteria are LITHE's; the wording is ours.
name: lithe-identity
text: >-
  Score the generated image on each of these, from 1, very poor, to 5, excellent. SI: its
  subject is the very one of the reference, in shape, colour and markings. PF: the image shows
  what the prompt asks for. VQ: it is clear, coherent and free of artefacts. SBD: the subject
  has come without the reference's background, and sits well in the new one. CN: the subject is
  a natural, well-formed member of its class.
roles:
  reference: "Reference:"
  prompt: "Prompt:"
  generated: "Generated:"
scale: [1, 5]
dimensions: [SI, PF, VQ, SBD, CN]
