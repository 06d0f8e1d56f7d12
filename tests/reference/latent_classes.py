"""One EM iteration of a latent class mixture, in plain Python.

A component is a list with the parameters of each column: a list of probabilities (categorical), a probability
(Bernoulli, multinomial), a rate (Poisson), or a mean and a variance (Gaussian, lognormal). NaN is a missing value.
"""

import math


def compute_log(value):
    return math.log(value) if value > 0 else -math.inf


def compute_log_probability(family, parameter, x):
    match family:
        case "categorical":
            return compute_log(parameter[int(x)])
        case "bernoulli":
            return compute_log(parameter if x > 0 else 1 - parameter)
        case "multinomial":
            return (x * compute_log(parameter) if x else 0) - math.lgamma(x + 1)
        case "poisson":
            return (x * compute_log(parameter) if x else 0) - parameter - math.lgamma(x + 1)
        case "lognormal":
            return compute_log_probability("gaussian", parameter, math.log(x)) - math.log(x)
    mean, variance = parameter
    return -((x - mean) ** 2 / variance + math.log(2 * math.pi * variance)) / 2


def compute_row_score(families, component, row):
    observed = [each for each in zip(families, component, row, strict=True) if not math.isnan(each[2])]
    total_count = sum(x for family, _, x in observed if family == "multinomial")
    return sum(compute_log_probability(*each) for each in observed) + math.lgamma(total_count + 1)


def run_e_step(rows, families, weights, components, known=None):
    """Return the log-likelihood and the responsibilities of each row."""
    log_likelihoods, responsibilities = [], []
    for index, row in enumerate(rows):
        scores = [
            compute_log(weight) + compute_row_score(families, component, row)
            if known is None or known[index] in (-1, label)
            else -math.inf
            for label, (weight, component) in enumerate(zip(weights, components, strict=True))
        ]
        top = max(scores)
        terms = list(weights) if top == -math.inf else [math.exp(score - top) for score in scores]
        log_likelihoods.append(top + math.log(sum(terms)))
        responsibilities.append([term / sum(terms) for term in terms])
    return log_likelihoods, responsibilities


def estimate_component(rows, families, sizes, row_weights, overall_weights, alpha=0):
    """`sizes` has the category count of each column. `overall_weights` give the overall rate of a Poisson column."""
    parameters = []
    for column, (family, size) in enumerate(zip(families, sizes, strict=True)):
        observed = [index for index, row in enumerate(rows) if not math.isnan(row[column])]
        pairs = [(rows[index][column], row_weights[index]) for index in observed]
        total = sum(weight for _, weight in pairs)
        if family == "categorical":
            counts = [alpha + sum(weight for x, weight in pairs if x == code) for code in range(size)]
            parameters.append([count / sum(counts) for count in counts])
        elif family == "bernoulli":
            parameters.append((alpha + sum(weight for x, weight in pairs if x > 0)) / (2 * alpha + total))
        elif family == "multinomial":
            parameters.append(alpha + sum(x * weight for x, weight in pairs))
        elif family == "poisson":
            overall_events = sum(rows[index][column] * overall_weights[index] for index in observed)
            exposure = alpha * sum(overall_weights[index] for index in observed) / overall_events
            parameters.append((alpha + sum(x * weight for x, weight in pairs)) / (exposure + total))
        else:
            pairs = [(math.log(x) if family == "lognormal" else x, weight) for x, weight in pairs]
            mean = sum(x * weight for x, weight in pairs) / total
            parameters.append((mean, sum((x - mean) ** 2 * weight for x, weight in pairs) / total))
    count_sum = sum(value for family, value in zip(families, parameters, strict=True) if family == "multinomial")
    return [
        value / count_sum if family == "multinomial" else value
        for family, value in zip(families, parameters, strict=True)
    ]
