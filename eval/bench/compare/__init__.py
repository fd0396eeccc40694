"""`sics compare`: a leaderboard from references and folders of outputs, with no manifest."""
