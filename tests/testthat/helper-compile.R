# How often the R code of a compiled function or module has been recorded, or NA if it runs in R at every call.
recordings_of <- function(compiled) {
  is_module <- inherits(compiled, "torch.nn.modules.module.Module")
  cache <- if (is_module) pt_import("retorch.graphs.modules")$cache_of(compiled) else
    cache_of(environment(compiled)$state)$python$cache
  if (is.null(cache$cause)) cache$traced else NA_integer_
}
