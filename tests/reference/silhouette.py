"""Silhouette coefficients by their definition."""


def compute_silhouettes(rows, labels, measure_distance):
    silhouettes = []
    for index, row in enumerate(rows):
        distances = {}
        for other_index, other in enumerate(rows):
            if other_index != index:
                distances.setdefault(labels[other_index], []).append(measure_distance(row, other))
        means = {label: sum(values) / len(values) for label, values in distances.items()}
        own = means.pop(labels[index], None)
        nearest = min(means.values())
        silhouettes.append(0 if own is None or own == nearest else (nearest - own) / max(own, nearest))
    return silhouettes
