"""`sics run`: from rated pairs to a judge and its report."""
