"""Base classes of estimators and value objects, fitted state, and parameter validation."""
