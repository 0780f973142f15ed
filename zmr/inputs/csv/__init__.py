"""Read CSV files as loggers write them.

A file is read in two steps. The first finds its *sections*: stretches of rows that stand under one
header, and the *headings* between them, which hold a preamble, a header and its units. The second
turns a section's rows into records, by the *layout* that its heading gave. A large file goes
through the first step while it is cut into splits, so no record depends on where the cuts fall.

    reader       `zmr.csv`, and a task's way through its piece of a file
    options      what the user asked for
    outline      cuts a large file into pieces that list their sections

    sections     the first step
    top          the first heading, which is found by one of these three:
      wanted       by `columns=`
      headless     by `names=`
      guess        with neither
    changes      the later headings
      suspects     the rows that may begin one
      glued        one that begins within a line
    search       what makes a row a header
    units, delimiters, names, layout    the parts of a heading, and what it says
    rows         rows as this step sees them

    records      the second step
    regular      its quick way
    skimming     a quicker way through both steps, for `zmr.tables`

    grammar, cells    where rows and cells end, and what a cell holds
"""
