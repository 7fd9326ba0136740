# What the scope knows of functions that have no rule. Any function that is not here, and is not the user's own, is
# never replayed, and gets copies of R arrays that are on the device.

syntax <- c(
  "{", "(", "<-", "=", "<<-", "function", "return", "repeat", "break", "next", "~", "quote", "substitute", "missing",
  "on.exit", "nargs", "forceAndCall"
)

# These hand values on or ask for their shape, so they take whatever is on the device as it is.
pure_passing <- c(
  syntax, "list", "invisible", "identity", "force", "Negate", "Recall", "local", "suppressWarnings", "suppressMessages",
  "match.arg", "chkDots", "modifyList", "%||%", "...length", "...elt", "...names", "$<-", "@", "length", "lengths",
  "seq_along", "dim", "names", "dimnames", "nrow", "ncol", "NROW", "NCOL", "rownames", "colnames", "row", "col",
  "lower.tri", "upper.tri", "levels", "nlevels", "is.null", "is.list", "is.function", "is.character", "is.numeric",
  "is.matrix", "is.array", "is.factor", "is.data.frame", "is.ts", "is.environment", "as.character", "as.integer",
  "xtfrm", "gaussian", "binomial", "poisson", "Gamma", "inverse.gaussian", "quasi", "quasibinomial", "quasipoisson",
  "make.link", "chooseOpsMethod", "magrittr::%>%", "reticulate::%as%", "rlang::%||%", "rlang::list2"
)

# These look at frames or code, which a wrapper would disturb, or keep or show what they are given.
impure_passing <- c(
  "UseMethod", "NextMethod", "match.call", "formals", "body", "args", "deparse", "deparse1", "bquote", "evalq",
  "eval.parent", "delayedAssign", "mget", "rm", "remove", "ls", "list2env", "eapply", "new.env", "environment",
  "parent.frame", "parent.env", "sys.call", "sys.function", "sys.parent", "sys.frame", "sys.nframe", "getElement",
  "withCallingHandlers", "system.time", "browser", "library", "require", "requireNamespace", "print", "str"
)

distributions <- c(
  "beta", "binom", "cauchy", "chisq", "exp", "f", "gamma", "geom", "hyper", "lnorm", "logis", "nbinom", "norm", "pois",
  "signrank", "t", "tukey", "unif", "weibull", "wilcox"
)

# These need R's own numbers, and get copies of tensors too.
pure_reading <- c(
  ":", "seq_len", "sequence", "vector", "numeric", "double", "integer", "logical", "character", "complex", "isTRUE",
  "isFALSE", "identical", "all.equal", "%in%", "match", "pmatch", "is.element", "setdiff", "union", "intersect",
  "setequal", "unique", "duplicated", "anyDuplicated", "order", "is.unsorted", "rle", "inverse.rle", "tabulate",
  "table", "cut", "findInterval", "factor", "as.factor", "droplevels", "gl", "interaction", "complete.cases",
  "arrayInd", "slice.index", "expand.grid", "combn", "data.frame", "as.data.frame", "list2DF", "paste", "paste0",
  "sprintf", "format", "formatC", "toString", "nchar", "nzchar", "substr", "substring", "strsplit", "startsWith",
  "endsWith", "grep", "grepl", "sub", "gsub", "toupper", "tolower", "trimws", "bitwAnd", "bitwOr", "bitwXor",
  "besselJ", "besselY", "psigamma", "polyroot", "kappa", "rcond", "zapsmall", "spline", "poly", "polym", "ppoints",
  "fivenum", "hclust", "cutree", "cmdscale", "as.dist", "as.raw",
  outer(c("d", "p", "q"), distributions, paste0)
)

impure_reading <- c(
  "cat", "message", "summary", "max.col", "sample", "sample.int", "methods::as", paste0("r", distributions)
)

# Of the functions in `overrides`.
impure_overrides <- c("warning", "get", "get0", "exists", "eval", "assign", ":::")

# These can give any class, and so lead to any method, or hand on functions that the scope has not seen.
impure_rules <- c("class<-", "oldClass<-", "rapply")

pure_in_retorch <- paste0("pt_", c(
  "tensor", "zeros", "ones", "full", "eye", "rand", "randn", "to", "slice", "device_of", "import", "lift", "compile"
))

# The classes of plain data. An object of any other may have methods that do anything.
plain_classes <- c(
  "factor", "ordered", "data.frame", "tbl_df", "tbl", "spec_tbl_df", "Date", "POSIXct", "POSIXt", "difftime", "table",
  "xtabs", "ts", "mts", "matrix", "array", "AsIs", "dist", "integer64", "list", "qr", "eigen", "det", "prcomp", "rle",
  "hclust", "poly", "relistable", "family", "retorch_lifted", "retorch_list", "retorch_live", "retorch_pairs",
  "retorch_python_view", "retorch_super", "retorch_results", "link-glm", "by"
)
