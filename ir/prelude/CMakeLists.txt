kiln_embed(kiln_objects prelude_text polynomials.kiln exp.kiln log.kiln trigonometry.kiln angles.kiln hyperbolic.kiln
           signs.kiln division.kiln integer.kiln cast.kiln sort.kiln)
