"""Read CSV files as loggers write them.

A file is read in two steps. The first finds its *sections*: stretches of rows that stand under one
header, and the *headings* between them, which hold a preamble, a header and its units. The second
turns a section's rows into records, by the *layout* that its heading gave. A large file goes
through the first step while it is cut into splits, so no record depends on where the cuts fall.

    reader      `zmr.csv`, and the two ways through a file: whole, or by an outline
    sections    the first step, which asks `top` for the first header and `changes` for later ones
    records     the second step
    guess       the header of a file whose columns the user hasn't named
    layout      what a header and the rows below it say about a section
    rows        rows as the first step sees them, with the shapes that it goes by
    cells       what one cell holds
    grammar     where rows and cells end
    options     what the user asked for
"""
