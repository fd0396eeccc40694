# These settings were chosen by cross-validation over subjects. See docs/results.md.
encoder: google/siglip-base-patch16-224
encoder_revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
finder: facebook/dinov2-small
finder_revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
directions: 128
folds: 5
