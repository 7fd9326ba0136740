rows_of_formula <- function(formula, data) frame_rows(read_formula(formula, data, NULL), data, "data")

design_of <- function(formula, data) rows_of_formula(formula, data)$inputs[[1]]
