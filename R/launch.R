#' Train on several devices or machines
#'
#' `pt_launch()` runs an R script in several processes, with the variables of PyTorch's torchrun, such as `RANK`, which
#' numbers the processes from 0. There [pt_fit()] trains one model together, with `DistributedDataParallel`: the
#' processes talk through the library NCCL if each has a card, or through gloo on CPUs. Windows has no NCCL, so its
#' cards use gloo too, which is slower. Processes cannot share the work on an Apple or Intel GPU, so there
#' `device = "auto"` means the CPU. You are told of either before the job starts.
#'
#' Every process runs the whole script, and must call `pt_fit()` with the same data, so set a seed before a random
#' split. Each takes its share of every batch, so `batch_size` is the global one, and the result is that of one
#' process, up to rounding, dropout and batch normalisation. Rank 0 alone shows progress, keeps the checkpoint and runs
#' the callbacks, whose changes to the weights and to the optimizer's settings reach the others. Every rank gets the
#' fit, whose `$rank` tells them apart: `if (fit$rank == 0) pt_save(fit, "fit.pt")`.
#'
#' If a rank fails, all are ended, and its error is raised here as a `retorch_error_rank_failed` with the fields `rank`
#' and `rank_class`. For several machines, make the same call on each, with its own `node_rank`.
#'
#' @section Open ports:
#' On one machine the job listens on loopback alone, also if the script calls `init_process_group()` itself, and
#' whatever `GLOO_SOCKET_IFNAME` and `NCCL_SOCKET_IFNAME` say. Other users of that machine can still connect.
#'
#' With several machines, machine 0 listens on every interface: at `master_port` (by default 29500) until all have met,
#' and then at a free port. Each process also listens at free ports for gloo and NCCL, on the interface that those two
#' variables name, or that the libraries choose. Nothing is encrypted, and whoever connects is trusted and can run code,
#' so use a private network.
#'
#' @param script An R file.
#' @param nproc The processes on this machine. By default, one for each card.
#' @param nnodes The number of machines.
#' @param node_rank The number of this machine, from 0.
#' @param master_addr,master_port Where machine 0 listens. One machine needs neither, and ignores the address.
#' @param args Text for the script's `commandArgs(trailingOnly = TRUE)`.
#' @param timeout The seconds after which the job is ended.
#' @param verbose Whether to show what the processes print.
#' @return What the processes printed, invisibly, as lines.
#' @examplesIf pt_is_ready()
#' script <- tempfile(fileext = ".R")
#' writeLines('cat("This is rank", Sys.getenv("RANK"), "\\n")', script)
#' pt_launch(script, nproc = 2)
#' @export
pt_launch <- function(script, nproc = NULL, nnodes = 1, node_rank = 0, master_addr = "127.0.0.1", master_port = NULL,
                      args = character(), timeout = Inf, verbose = TRUE) {
  call <- sys.call()
  script <- existing_file(script, call, "script")
  if (!is.null(nproc)) check_count(nproc)
  if (!is.null(master_port)) check_count(master_port)
  check_count(nnodes)
  check_count(node_rank, least = 0L)
  check_text(master_addr)
  check_positive(timeout, most = Inf)
  check_flag(verbose)
  if (node_rank >= nnodes) abort_argument("node_rank", "below `nnodes`, since it counts from 0", node_rank)
  if (!is.atomic(args) || anyNA(args)) abort_argument("args", "text", args)
  if (nzchar(Sys.getenv("RETORCH_JOB"))) {
    abort_retorch("argument", "A launched script cannot launch another.", "Keep `pt_launch()` out of it.", call = call)
  }
  nproc <- nproc %||% max(helper("training.distributed.world.cards", call = call), 1L)
  helper("training.distributed.world.check_platform", nproc * nnodes == 1, call = call)

  folder <- withr::local_tempdir()
  saveRDS(list(script = script, folder = folder), file.path(folder, "job.rds"))
  args <- withr::with_options(list(OutDec = "."), as.character(args))
  job <- list(
    command = I(exact_utf8(c(rscript(), system.file("launch", "rank.R", package = "retorch"), args), call)),
    folder = as_utf8(folder), nproc = nproc, nnodes = nnodes, node_rank = node_rank, master_addr = master_addr,
    master_port = master_port
  )
  jsonlite::write_json(job, file.path(folder, "job.json"), auto_unbox = TRUE, null = "null")
  code <- paste(
    "import sys; sys.path[0] = sys.argv[1];",
    "from retorch.training.distributed.launcher import main; main(sys.argv[2])"
  )
  python <- reticulate::py_config()$python
  # A file, since a pipe would be held open by whatever a rank leaves running. The supervisor ends the job if this R is
  # killed.
  log <- file.path(folder, "output.txt")
  launcher <- withr::with_envvar(launch_variables(python, folder, nproc), processx::process$new(
    python, c("-c", code, helper_folder(), file.path(folder, "job.json")),
    stdout = log, stderr = "2>&1", cleanup_tree = TRUE, supervise = TRUE, windows_hide_window = TRUE
  ))
  withr::defer(launcher$kill_tree())
  output <- follow_output(launcher, log, timeout, verbose)
  if (!identical(launcher$get_exit_status(), 0L)) abort_job(launcher$is_alive(), folder, output, call)
  invisible(output)
}

# The lines of `log`, byte for byte, until `process` ends or the time is up.
follow_output <- function(process, log, timeout, verbose) {
  deadline <- as.double(Sys.time()) + timeout
  file <- withr::local_connection(file(log, "rb"))
  done <- 0
  lines <- list()
  repeat {
    process$wait(100)
    is_last <- !process$is_alive() || as.double(Sys.time()) > deadline
    seek(file, done)
    bytes <- readBin(file, "raw", file.size(log) - done)
    bytes <- if (is_last) bytes else bytes[seq_len(max(which(bytes == 10L), 0L))]
    done <- done + length(bytes)
    new <- strsplit(rawToChar(bytes[bytes != 0L]), "\r?\n", useBytes = TRUE)[[1L]]
    if (verbose) writeLines(new)
    lines[[length(lines) + 1L]] <- if (length(new)) new
    if (is_last) {
      return(as.character(unlist(lines)))
    }
  }
}

launch_variables <- function(python, folder, nproc) {
  defaults <- c(
    OMP_NUM_THREADS = max(torch$get_num_threads() %/% nproc, 1L),
    # Hides a warning that DistributedDataParallel gives for every model that uses all its parameters.
    TORCH_CPP_LOG_LEVEL = "ERROR"
  )
  c(
    defaults[!nzchar(Sys.getenv(names(defaults)))],
    RETORCH_JOB = file.path(folder, "job.rds"), RETICULATE_PYTHON = python, R_TESTS = "",
    R_LIBS = paste(.libPaths(), collapse = .Platform$path.sep)
  )
}

abort_job <- function(is_overdue, folder, output, call) {
  failures <- lapply(dir(folder, "^failure-", full.names = TRUE), function(path) try(readRDS(path), silent = TRUE))
  failures <- Filter(is.list, failures)
  # The others fail after it, for want of its answer.
  first <- if (length(failures)) failures[[which.min(vapply(failures, function(each) as.double(each$time), 0))]]
  verdict <- file.path(folder, "verdict.json")
  if (is.null(first) && file.exists(verdict)) first <- jsonlite::read_json(verdict)
  message <- if (is_overdue) {
    "The job did not end within `timeout`."
  } else if (is.null(first)) {
    c("The job ended without an R error.", utils::tail(grep("Error: ", output, value = TRUE, useBytes = TRUE), 3L))
  } else {
    sprintf("Rank %d failed: %s", first$rank, first$message)
  }
  abort_retorch(
    "rank_failed", message[[1L]], c(trimws(message[-1L]), "The condition's `$output` holds all that was printed."),
    call = call, rank = first$rank, rank_class = first$class, output = output
  )
}
