"""`sics align`: compares scores with ratings, and writes an alignment report.

`run` splits the pairs by rubric (`rubrics`), joins them with the scores (`inputs`), and measures
them (`results`, which calls each other measure). `summary` and `report` present the results.
"""
