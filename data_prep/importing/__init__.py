"""`sics data import`: converts users' files to a pairs file.

`run` opens each source (`formats`), maps its columns to fields (`columns`), finds the images
(`image_paths`), puts the scores on the rubric's scale (`ratings`) and merges the rows (`merging`).
"""
