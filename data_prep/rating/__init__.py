"""`sics rate`: a page on which several people rate pairs at once."""
