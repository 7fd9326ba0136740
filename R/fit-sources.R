# Data frames that come in chunks: from a function of the chunk's number, or from the package arrow.
# A source is a function of the columns that are wanted, or of NULL for all. It gives a reader, which is a function that
# gives the next data frame, and NULL after the last.

# The most values that are coded at once.
most_piece_values <- function() 2^21

is_arrow_data <- function(x) inherits(x, c("Dataset", "ArrowTabular", "arrow_dplyr_query"))

is_in_chunks <- function(x) is_arrow_data(x) || (is.function(x) && !reticulate::is_py_object(x))

as_source <- function(x, label) {
  if (is.function(x)) function_source(x, label) else arrow_source(x, label)
}

function_source <- function(chunk_of, label) {
  if (!length(formals(args(chunk_of)))) abort_argument(label, "a function of the chunk's number, which counts from 1")
  function(columns) {
    number <- 0L
    function() {
      chunk <- chunk_of(number <<- number + 1L)
      if (inherits(chunk, "ArrowTabular")) chunk <- as.data.frame(chunk)
      if (!is.null(chunk) && !is.data.frame(chunk)) {
        hint <- "The function gives a data frame for each number, and NULL after the last."
        abort_argument(sprintf("%s(%d)", label, number), "a data frame", chunk, hint)
      }
      chunk
    }
  }
}

# Calls `f` on each piece of `columns`, with the number of rows before it, and gives the number of all.
# `width` is the number of values that a row becomes.
each_piece <- function(source, columns, label, f, width = length(columns)) {
  read <- source(columns)
  size <- max(most_piece_values() %/% width, 1)
  total <- 0
  layout <- "{cli::pb_spin} Reading the data: {count_of(total, 'row')}"
  bar <- if (isTRUE(attr(source, "is_shown"))) cli::cli_progress_bar(format = layout, current = FALSE)
  each_warning_once(while (!is.null(chunk <- read())) {
    count <- nrow(chunk)
    whole <- if (count) pick_chunk_columns(chunk, columns, label, total)
    for (start in (seq_len(ceiling(count / size)) - 1) * size) {
      rows <- seq(start + 1, min(start + size, count))
      f(as_frame(if (count > size) lapply(whole, some_rows, rows) else whole, length(rows)), total + start)
    }
    total <- total + count
    if (!is.null(bar)) cli::cli_progress_update(id = bar)
  })
  total
}

pick_chunk_columns <- function(chunk, columns, label, before) {
  if (before) label <- sprintf("%s[%.0f:%.0f, ]", label, before + 1, before + nrow(chunk))
  if (!all(columns %in% names(chunk)) || anyDuplicated(names(chunk))) pick_columns(chunk, columns, label)
  .subset(chunk, match(as_utf8(columns), as_utf8(names(chunk))))
}

each_warning_once <- function(code) {
  given <- character()
  withCallingHandlers(code, warning = function(warning) {
    if (conditionMessage(warning) %in% given) tryInvokeRestart("muffleWarning")
    given <<- c(given, conditionMessage(warning))
  })
}

# The first chunk that has rows.
first_chunk <- function(source, label) {
  read <- source(NULL)
  repeat {
    chunk <- read() %||% abort_retorch("argument", sprintf("`%s` has no rows.", label))
    if (nrow(chunk)) {
      return(chunk)
    }
  }
}

# As one data frame.
all_chunks <- function(source, label) {
  pieces <- list()
  each_piece(source, names(first_chunk(source, label)), label, function(data, ...) pieces <<- c(pieces, list(data)))
  do.call(rbind, pieces)
}

arrow_source <- function(x, label) {
  check_installed("arrow", "read a data set of its own")
  scan <- if (inherits(x, "arrow_dplyr_query")) row_wise_scan(x) else list(data = x, filter = TRUE)
  if (is.null(scan)) {
    text <- "`%s` does more than filter and compute columns, so arrow holds its result in memory. If that is too large,"
    inform_retorch(paste(sprintf(text, label), "write it with `write_dataset()` first."))
    scan <- list(data = arrow::as_arrow_table(x), filter = TRUE)
  }
  scan$columns <- scan$columns %||% lapply(rlang::set_names(names(scan$data)), arrow::Expression$field_ref)
  is_parquet <- inherits(scan$data, "FileSystemDataset") && scan$data$format$type == "parquet"
  files <- if (is_parquet) parquet_files(scan)
  function(columns) {
    # A column that is not there is reported by its name when the first chunk lacks it.
    if (length(columns) && all(columns %in% names(scan$columns))) scan$columns <- scan$columns[columns]
    as_frames(if (is_parquet) row_groups(scan, files) else scanner_of(scan)$ToRecordBatchReader()$read_next_batch)
  }
}

# Without threads, the rows keep their order, and arrow reads only a little ahead.
scanner_of <- function(scan) {
  arrow::Scanner$create(scan$data, scan$columns, scan$filter, use_threads = FALSE, batch_size = 2^15)
}

# From a reader of arrow's tables to one of data frames.
as_frames <- function(read) {
  table <- NULL
  start <- uncollected <- 0
  function() {
    while (start >= NROW(table)) {
      table <<- NULL
      # R does not see arrow's memory, and so would let it pile up.
      if (uncollected > 8 * most_piece_values()) {
        gc(verbose = FALSE)
        uncollected <<- 0
      }
      table <<- read()
      if (is.null(table)) {
        return(NULL)
      }
      uncollected <<- uncollected + prod(dim(table))
      start <<- 0
    }
    size <- min(max(most_piece_values() %/% ncol(table), 1), nrow(table) - start)
    start <<- start + size
    as.data.frame(table$Slice(start - size, size))
  }
}

# The `paths` of the files that may have rows, and for each the `constants` that its folders stand for.
parquet_files <- function(scan) {
  data <- scan$data
  stored <- lapply(data$files, function(path) with_parquet(data, path, function(file) names(file$GetSchema())))
  absent <- setdiff(names(data), Reduce(intersect, stored))
  if (!length(stored) || !length(absent)) {
    return(list(paths = data$files))
  }
  check_installed("dplyr", "read a partitioned data set")
  partitions <- setdiff(absent, unlist(stored))
  # arrow knows this function only within a query.
  query <- dplyr::transmute(data, !!!rlang::syms(partitions), .path = !!call("add_filename"))
  constants <- arrow::as_arrow_table(dplyr::distinct(with_row_filter(query, scan$filter)))
  found <- as.vector(constants$.path)
  paths <- intersect(data$files, found)
  if (length(paths) != length(found)) stop("arrow names the files of a data set in two ways.")
  list(paths = paths, constants = constants[match(paths, found), partitions])
}

with_parquet <- function(data, path, f) {
  input <- data$filesystem$OpenInputFile(path)
  on.exit(input$close())
  f(arrow::ParquetFileReader$create(input, mmap = FALSE))
}

# arrow's own scanner reads ahead in several files at once, which takes gigabytes. So it is given one row group a time.
row_groups <- function(scan, files) {
  data <- scan$data
  # arrow 16 cannot say which fields an expression reads, so all are read there.
  fields_in <- function(x) if ("field_names_in_expression" %in% ls(x)) x$field_names_in_expression() else names(data)
  used <- lapply(c(scan$columns, if (!isTRUE(scan$filter)) scan$filter), fields_in)
  fields <- intersect(names(data), c(unlist(used), if (!length(unlist(used))) names(data)[[1L]]))
  place <- group <- groups <- 0L
  function() {
    while (group == groups) {
      if (place == length(files$paths)) {
        return(NULL)
      }
      place <<- place + 1L
      groups <<- with_parquet(data, files$paths[[place]], function(file) file$num_row_groups)
      group <<- 0L
    }
    group <<- group + 1L
    stored <- with_parquet(data, files$paths[[place]], function(file) read_row_group(file, group - 1L, fields))
    column_of <- function(name) {
      type <- data$schema[[name]]$type
      if (name %in% names(stored)) {
        return(stored[[name]]$cast(type))
      }
      constant <- if (name %in% names(files$constants)) files$constants[[name]][place] else
        arrow::Array$create(NA, arrow::null())
      constant$Take(integer(nrow(stored)))$cast(type)
    }
    scan$data <- do.call(arrow::Table$create, lapply(rlang::set_names(fields), column_of))
    scanner_of(scan)$ToTable()
  }
}

# Parquet numbers the leaves of nested columns, so only flat ones can be picked by their place.
read_row_group <- function(file, group, fields) {
  places <- which(names(file$GetSchema()) %in% fields) - 1L
  is_flat <- file$num_columns == length(file$GetSchema())
  file$ReadRowGroup(group, if (is_flat) c(places, if (!length(places)) 0L))
}
