# Callbacks and schedulers, which run after each batch or after each epoch.

# A list of the functions for `batch`, and of those for `epoch`.
checked_callbacks <- function(callbacks) {
  given <- if (is.function(callbacks)) list(callbacks) else as.list(callbacks)
  names <- rlang::names2(given)
  groups <- Map(function(each, name) if (name %in% stages && is_collection(each)) each else list(each), given, names)
  functions <- function(groups) unname(do.call(c, c(list(list()), unname(groups))))
  if (!all(vapply(functions(groups), is.function, TRUE))) abort_argument("callbacks", "a list of functions", callbacks)
  for (name in Filter(is_other_stage, setdiff(names, stages))) {
    message <- sprintf("A callback is named `%s`, but they run after a `batch` or after an `epoch`.", name)
    abort_retorch("argument", message, "Write `callbacks = list(batch = f, epoch = g)`.", argument = "callbacks")
  }
  list(batch = functions(groups[names == "batch"]), epoch = functions(groups[names != "batch"]))
}

stages <- c("batch", "epoch")

# Whether a name says nothing but when to run, as keras's and luz's do, and that is not the end of an epoch.
# Any other name, such as `log` or `step_decay`, is a label.
is_other_stage <- function(name) {
  name <- tolower(gsub("[^[:alpha:]]", "", name))
  moments <- "batch(es)?|steps?|iter(ations?)?|begin|start|before|backward|end"
  fillers <- "on|at|of|after|each|every|per|mini|train(ing)?|valid(ation)?|test|fit|epochs?|callbacks?"
  is_about_time <- grepl(sprintf("^(%s|%s)+$", moments, fillers), name)
  is_about_time && grepl(moments, if (grepl("epoch", name)) sub("end", "", name) else name)
}

# The `scheduler`, its `scheduler_stage` if that is given, and whether it wants to be told the number of its steps.
scheduler_record <- function(scheduler) {
  if (!is_collection(scheduler)) {
    return(list(scheduler = scheduler))
  }
  if (length(scheduler) != 1L || !rlang::names2(scheduler) %in% stages) {
    abort_argument("scheduler", "a name, a function, or `list(batch = f)` for one that counts steps", scheduler)
  }
  make <- scheduler[[1L]]
  arguments <- if (is_r_method(make)) formals(make)
  takes_steps <- length(arguments) > 1L && names(arguments)[[2L]] != "..." && rlang::is_missing(arguments[[2L]])
  list(scheduler = make, scheduler_stage = names(scheduler), scheduler_takes_steps = takes_steps)
}
