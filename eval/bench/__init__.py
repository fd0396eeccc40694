"""`sics bench` and `sics compare`: score generated images, and write a leaderboard.

`run` reads a suite's cases (`suites`, `cases`), matches each model's files to them (`outputs`),
asks the judges (`scorers`), averages (`aggregation`) and ranks (`leaderboard`). `summary` and
`report` present the results.
"""
