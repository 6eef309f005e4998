"""pack: documents tokenised, joined, and cut to rows of one length."""
