"""The papers' figures, as printed."""

NUCLEI_PER_IMAGE = 300

# Chen et al., Table I: count accuracy in per cent, by the overlap probability that starts each file's name.
OVERLAPS = {"p000": "0", "p015": "0.15", "p030": "0.30", "p045": "0.45", "p060": "0.60"}
CHEN_1 = {
    "Template matching": "99.8 86.5 84.7 80.6 76.2",
    "Level set": "99.4 86.4 83.1 78.6 71.2",
    "K-means": "100.0 87.7 84.3 80.2 72.5",
    "Seeded watershed": "99.9 91.0 88.1 84.7 78.4",
}

# Chen et al., Table II, U2OS/NIH3T3: RI in per cent, JI, Hausdorff, NSD times 10, split, merged, added, missing.
CHEN_2 = {
    "Template matching": "95/91 2.50/2.72 77.8/131.2 0.64/2.65 0.58/0.51 1.45/2.49 0.9/3.7 3.48/2.8",
    "Level set": "91/81 2.39/2.30 96.6/122.8 0.85/5.0 1.1/1.4 0.35/1.4 2.75/4.2 0.85/8.2",
    "K-means": "90/78 2.36/2.35 94.6/100.6 1.05/6.15 1.56/0.45 0.3/0.9 2.6/2.75 1.6/17.4",
    "Seeded watershed": "91/78 1.9/1.6 34.9/19.3 3.6/3.7 13.8/2.9 1.2/2.4 2.0/11.6 3.0/5.5",
    "Active masks": "87/72 2.1/2.0 148.3/98.0 5.5/5.0 10.5/1.9 2.1/1.5 0.4/3.9 10.8/31.1",
    "Merging algorithm": "96/83 2.2/1.9 12.9/15.9 0.7/2.5 1.8/1.6 2.1/3.0 1.0/6.8 3.3/5.9",
    "Second observer": "95/93 2.4/3.4 9.7/12.0 0.5/0.7 1.6/1.0 1.0/1.2 0.8/0.0 2.2/3.2",
}

# Bergeest and Rohr, Table 1, U2OS/NIH3T3: Dice, NSD, Hausdorff, FP, FN.
BERGEEST_1 = {
    "Convex, 3 steps": "0.94/0.83 0.06/0.14 13.3/16.5 0.5/1.7 3.9/11.3",
    "Convex, 1 step": "0.93/0.84 0.11/0.23 18.1/21.0 1.4/3.3 3.2/8.6",
    "Non-convex E2": "0.88/0.76 0.15/0.24 25.2/21.9 1.5/3.5 2.8/5.2",
    "Otsu": "0.87/0.64 0.12/0.35 34.8/36.7 0.3/1.7 5.5/26.4",
    "Seeded watershed": "0.69/0.62 0.36/0.37 34.3/19.1 1.9/11.6 3.0/5.5",
    "Merging algorithm": "0.92/0.70 0.08/0.28 13.3/19.0 1.0/7.0 3.3/5.8",
    "Second observer": "0.93/0.87 0.04/0.07 9.8/12.1 0.6/0.0 2.2/3.2",
}

SECONDS = {
    "training": 1.6 * 3600,
    "template": 20 * 60,
    "template at half resolution": 10.6 * 60,
    "level set": 23 * 60,
    "convex step one": 15,
    "non-convex": 9 * 60,
}
