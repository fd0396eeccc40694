"""Generated images in, a leaderboard out."""
