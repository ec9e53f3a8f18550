"""What the default tests look at beside the joint kernel, and how they say what they found.

samples     the search for a difference between samples, over the three views below
columns     single columns: their means, spreads, tails, values and categories (column_words)
relations   each column given the others, and products of two
detail      a narrow kernel
variables   the search for dependence, over `detail` and the view below
pairs       a feature of one column against a feature of another
findings    from evidence to words
"""
