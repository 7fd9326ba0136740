# Installs a package with the given code into a library of its own, and returns that library.
install_test_package <- function(name, code, imports = NULL, env = parent.frame()) {
  source <- file.path(withr::local_tempdir(), name)
  dir.create(file.path(source, "R"), recursive = TRUE)
  fields <- c(Package = name, Version = "0.1", Title = name, Description = name, License = "MIT", Imports = imports)
  write.dcf(t(fields), file.path(source, "DESCRIPTION"))
  writeLines("exportPattern('^[a-z]')", file.path(source, "NAMESPACE"))
  writeLines(code, file.path(source, "R", "code.R"))
  library <- withr::local_tempdir(.local_envir = env)
  callr::rcmd("INSTALL", c(paste0("--library=", library), source), fail_on_status = TRUE)
  library
}
