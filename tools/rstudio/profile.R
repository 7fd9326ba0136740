# Sends the steps to the console one by one, as a user would, so that RStudio's panes refresh between them.
if (.Platform$GUI == "RStudio" || nzchar(Sys.getenv("RSTUDIO"))) {
  setHook("rstudio.sessionInit", action = "append", function(is_new) {
    steps <- new.env(parent = globalenv())
    for (file in c("examples.R", "steps.R")) source(file.path(Sys.getenv("RETORCH_STEPS"), file), steps)
    options(retorch.next_step = steps$next_step)
    steps$send_next()
  })
}
