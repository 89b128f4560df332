"""Which columns are analysed, and how their cells become a matrix of features."""
