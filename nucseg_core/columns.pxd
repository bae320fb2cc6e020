# The columns of the tables of sums; moments.pyx has their names for Python. Coordinates are in working pixels.
cdef enum:
    AREA, SUM_Y, SUM_X, SUM_YY, SUM_XY, SUM_XX
    VOTE_Y, VOTE_X, VOTE_SQUARE
    SUM_LOGIT, CERTAINTY, SUM_LOG_ERROR, SUM_LOG_RADIUS, SUM_CONTACT
    STAIN, STAIN_SQUARE, DEVIATION, LOCAL, CHROMA_1, CHROMA_2
    BORDER  # pixel sides on the image's border
    FREE_EDGE  # pixel sides beside the background; the rest are differences across those
    EDGE_DROP, EDGE_STEP, EDGE_STEP_SQUARE, EDGE_CHROMA_1, EDGE_CHROMA_2
    REGION_COLUMNS

cdef enum:
    CONTACT_LENGTH, CONTACT_JUMP, CONTACT_LOGIT, CONTACT_OUTPUT, CONTACT_STAIN
    CONTACT_COLUMNS
