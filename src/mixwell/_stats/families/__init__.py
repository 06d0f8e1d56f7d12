"""The distributions of naive Bayes features: how each is accumulated, estimated and scored."""
