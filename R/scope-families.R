# The compiled parts of the binomial families, in plain R and with the same bounds.

family_code <- alist(
  C_logit_link = {
    if (any(mu < 0 | mu > 1, na.rm = TRUE)) stop("Value out of range in (0, 1)")
    qlogis(mu)
  },
  C_logit_linkinv = plogis(ifelse(abs(eta) > 30, -sign(eta) * log(.Machine$double.eps), eta)),
  C_logit_mu_eta = ifelse(abs(eta) > 30, .Machine$double.eps, dlogis(eta)),
  C_binomial_dev_resids = {
    if (!all(c(length(mu), length(wt)) %in% c(1L, length(y)))) stop("`mu` and `wt` must have length 1, or that of `y`")
    part <- function(y, mu) y * log(ifelse(y == 0, 1, y / mu))
    `attributes<-`(2 * c(wt) * (part(c(y), c(mu)) + part(1 - c(y), 1 - c(mu))), attributes(y))
  }
)

in_plain_r <- function(f) {
  code <- if (rlang::is_call(body(f), ".Call") && package_of(f) == "stats") family_code[[deparse1(body(f)[[2L]])]]
  if (is.null(code)) f else `body<-`(f, value = code)
}
