# One mirai daemon, for the rest of the test.
local_daemon <- function(env = parent.frame()) {
  withr::local_envvar(R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep), .local_envir = env)
  withr::defer(mirai::daemons(0), env)
  mirai::daemons(1)
}

# What another process would get, without starting one.
through_bytes <- function(x) unserialize(serialize(x, NULL))
