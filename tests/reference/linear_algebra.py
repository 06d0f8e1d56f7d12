"""Linear algebra for the other reference modules."""

import math


def dot(a, b):
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def subtract(a, b):
    return [x - y for x, y in zip(a, b, strict=True)]


def make_diagonal_matrix(values):
    return [[value if i == j else 0.0 for j in range(len(values))] for i, value in enumerate(values)]


def cholesky(matrix):
    """The lower triangle L with L L' = matrix."""
    lower = []
    for i, row in enumerate(matrix):
        lower.append([])
        for j in range(i + 1):
            residual = row[j] - dot(lower[i][:j], lower[j][:j])
            lower[i].append(math.sqrt(residual) if i == j else residual / lower[j][j])
    return lower


def solve_lower(lower, vector):
    solution = []
    for i, row in enumerate(lower):
        solution.append((vector[i] - dot(row[:i], solution)) / row[i])
    return solution


def solve(matrix, vector):
    """Solves matrix @ x = vector for a positive-definite matrix."""
    lower = cholesky(matrix)
    solution = solve_lower(lower, vector)
    for i in reversed(range(len(vector))):
        solved_terms = math.fsum(lower[j][i] * solution[j] for j in range(i + 1, len(vector)))
        solution[i] = (solution[i] - solved_terms) / lower[i][i]
    return solution
