# Chosen by cross-validation over subjects: see docs/lite.md.
encoder: google/siglip-base-patch16-224
finder: facebook/dinov2-small
directions: 128
folds: 5
