"""The latent class mixture: naive Bayes with the class unobserved."""
