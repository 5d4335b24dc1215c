"""Objects and a sloppy detector's boxes for them, in the classes of nuScenes."""

import numpy as np

CLASSES, ABSENT = 10, 4


def generated(seed, scans=30):
    """For each scan: rows of class, x and y; and rows of sample, class, score, x, y and z. Scores often tie."""
    random = np.random.RandomState(seed)
    for _ in range(scans):
        count = random.randint(0, 40)
        crowds = random.uniform(-45, 45, (4, 2))
        centres = crowds[random.randint(4, size=count)] + random.normal(0, 3, (count, 2))
        objects = np.column_stack([random.randint(CLASSES, size=count), centres])
        objects = objects[objects[:, 0] != ABSENT]
        seen = np.repeat(objects, random.randint(0, 3, len(objects)), axis=0)
        seen[:, 1:] += random.normal(0, 1, (len(seen), 2)) * random.choice([0.1, 0.5, 2], (len(seen), 1))
        ghosts = np.column_stack([random.randint(CLASSES, size=10), random.uniform(-55, 55, (10, 2))])
        scores = np.concatenate([random.uniform(0.2, 1, len(seen)), random.uniform(0, 0.6, 10)]).round(2)
        found = np.concatenate([seen, ghosts])
        zeros = np.zeros(len(found))
        yield objects, np.column_stack([zeros, found[:, 0], scores, found[:, 1:], zeros])
