/* The families of cases. FAMILY(x) is the table `x_cases` in cases/x.c, which ends in {0}. */
FAMILY(layouts)
FAMILY(reductions)
FAMILY(creation)
FAMILY(joining)
FAMILY(indexing)
FAMILY(ordering)
