holder <- function() {
  python_module(
    "import collections",
    "class Holder:",
    "    def __init__(self):",
    "        self.table = {'a': 1, 'inner': {'k': 0.5}}",
    "        self.rows = [{'n': 1}, {'n': 2}]",
    "        self.empty, self.numbered, self.numbers = [], {0: 'a'}, [1, 2]",
    "        self.ordered, self.user = collections.OrderedDict(a=1), collections.UserDict(a=1)",
    "        self.default, self.queue = collections.defaultdict(dict), collections.deque([{'n': 1}])",
    "        self.pair, self.members = ({'n': 1}, 2), {1}",
    "    @property",
    "    def fixed(self): return self.table"
  )$Holder()
}

test_that("each change has the effect that it has in Python", {
  changes <- c(
    "x = h.table; x['b'] = 0.5; x['a'] = 7" = "x <- h$table; x$b <- 0.5; x[['a']] <- 7",
    "x = h.table; del x['a']" = "x <- h$table; x$a <- NULL",
    "x = h.table; x['a'] = None" = "x <- h$table; x['a'] <- list(NULL)",
    "x = h.table; x.update(a=2, b=0.5)" = "x <- h$table; x[c('a', 'b')] <- list(2, 0.5)",
    "x = h.table['inner']; x['k'] = 2.0" = "x <- h$table$inner; x$k <- 2",
    "h.fixed['inner']['k'] = 2.0" = "h$fixed$inner$k <- 2",
    "h.table['new'] = {'k': 0.5}" = "x <- h$table; x$new <- list(k = 2); y <- x$new; y$k <- 0.5",
    "for row in h.rows: row['n'] += 1" = "for (row in h$rows) row$n <- row$n + 1",
    "h.rows.append('z'); del h.rows[0]" = "x <- h$rows; x[[3]] <- 'z'; x[[1]] <- NULL",
    "h.rows.clear()" = "x <- h$rows; x[1:2] <- NULL",
    "h.rows.reverse(); h.empty.append('z')" = "h$rows$reverse(); h$empty$append('z')",
    "h.rows.reverse()" = "python_module('def turn(x): x.reverse()')$turn(h$rows)",
    "h.numbered[1] = 'b'" = "x <- h$numbered; x[['1']] <- 'b'",
    "h.numbers[0] = 5" = "h$numbers[1] <- 5",
    "h.ordered['a'] = 2; h.user['a'] = 2" = "for (x in list(h$ordered, h$user)) x$a <- 2",
    "h.default['p']['q'] = 0.5" = "x <- h$default[['p']]; x$q <- 0.5",
    "h.default['p']['q'] = 0.5" = "h$default[['p']]; for (x in h$default$values()) x$q <- 0.5",
    "h.default['p']['q'] = 0.5" = "x <- h$default$setdefault('p', reticulate::dict()); x$q <- 0.5",
    "h.queue[0]['n'] = 3; h.pair[0]['n'] = 3" = "for (x in list(h$queue[[1]], h$pair[[1]])) x$n <- 3",
    "h.members.add(2)" = "x <- h$members; x$add(2L)"
  )
  for (i in seq_along(changes)) {
    h <- holder()
    eval(str2expression(changes[[i]]))
    expected <- holder()
    python("exec(text, {'h': h})", text = names(changes)[[i]], h = expected)
    expect_identical(python("repr(vars(h))", h = h), python("repr(vars(h))", h = expected), info = names(changes)[[i]])
  }
})

test_that("R's own functions, and as.list(), work on a copy", {
  h <- holder()
  before <- python("repr(vars(h))", h = h)
  copies <- list(
    as.list(h$table), utils::modifyList(h$table, list(a = 5, inner = list(j = 1))), replace(h$table, "a", 5),
    unserialize(serialize(h$table, NULL))
  )
  for (copy in copies) {
    copy$a <- 9
    copy$inner$k <- 9
    expect_equal(python_module("def k(x): return x['inner']['k']")$k(copy), 9)
  }
  pt_to(h$rows, dtype = "float64")
  expect_identical(python("repr(vars(h))", h = h), before)
  expect_identical(h$table, list(a = 1L, inner = list(k = 0.5)))
  expect_identical(capture.output(h$rows), capture.output(list(list(n = 1L), list(n = 2L))))
  path <- withr::local_tempfile()
  pt_save(list(h$table, data.frame(a = 1), structure(list(h$rows), class = "mine")), path)
  expect_true(identical(pt_load(path)[[1]], as.list(h$table)))
})

test_that("a list shows what its owner has changed since, by every way of reading it", {
  readers <- alist(
    length(x), names(x), x[[1]], x[[3]], x[["b"]], x$a, x$inner$k, x[2:3], x[-1], x[c(1, 9)], x["b"], x[], rev(x),
    capture.output(x), capture.output(str(x)), lapply(x, class), sapply(x, length), Map(list, x), as.list(x),
    unlist(x), c(x, 1), lengths(x), seq_along(x), paste(x), unname(x), vctrs::vec_size(x),
    python_module("def f(x): return repr(x)")$f(x)
  )
  skip_if_not_installed("vctrs")
  h <- holder()
  old <- list(h$table, h$rows, h$user)
  changes <- "for x in h.table, h.user: x.update(a=2, inner={'k': 3}, b=[1.5])\nh.rows.insert(0, 'z')"
  python("exec(text, {'h': h})", text = changes, h = h)
  for (pair in Map(list, old, list(h$table, h$rows, h$user))) {
    for (code in readers) {
      read <- function(x) expect_no_warning(eval(code, list(x = x)))
      expect_identical(read(pair[[1]]), read(pair[[2]]), label = deparse1(code))
    }
  }
  expect_identical(old[[2]][2:3], list(list(n = 1L), list(n = 2L)))
  expect_identical(old[[1]]$b, I(1.5))
  python("h.table['b'].append(2.5)", h = h)
  expect_identical(old[[1]]$b, c(1.5, 2.5))
  empty <- h$empty
  h$empty$extend(c(0.5, 1.5))
  expect_identical(as.vector(pt_tensor(empty)), c(0.5, 1.5))
  python("h.table.update({(1, 2): 3})", h = h)
  expect_error(as.list(old[[1]]), "again", class = "retorch_error_argument")
})

test_that("an optimizer's groups show one that was added, which can be changed through them", {
  optimizer <- torch$optim$SGD(list(pt_ones(1)), lr = 1)
  groups <- optimizer$param_groups
  optimizer$add_param_group(list(params = list(pt_ones(1))))
  groups[[2]]$lr <- 0.5
  expect_identical(vapply(optimizer$param_groups, function(group) group$lr, 1), c(1, 0.5))
})

test_that("a copy restores what it held, and a list that its owner has replaced stays as it was", {
  h <- holder()
  old <- as.list(h$table)
  h$table$inner$k <- 3
  h$table <- old
  expect_identical(h$table, list(a = 1L, inner = list(k = 0.5)))
  rows <- h$rows
  h$rows <- list()
  expect_identical(rows[[2]]$n, 2L)
})

test_that("a change that would reach only one side is refused", {
  h <- holder()
  rows <- h$rows
  table <- h$table
  expect_error(rows$append(1), "`rows`", class = "retorch_error_argument")
  expect_error(table[[5]] <- 1, "as.list", class = "retorch_error_argument")
})

test_that("named_parameters() and its kin have names, and stay pairs", {
  net <- nn$Sequential(nn$Linear(2, 3), nn$BatchNorm1d(3))
  pairs <- net$named_parameters()
  expect_named(pairs, c("0.weight", "0.bias", "1.weight", "1.bias"))
  for (name in names(pairs)[1:2]) pairs[[name]]$requires_grad <- FALSE
  expect_identical(vapply(net$parameters(), function(p) p$requires_grad, TRUE), c(FALSE, FALSE, TRUE, TRUE))
  expect_identical(dim(pairs$`0.weight`), c(3L, 2L))
  expect_null(pairs[["absent"]])
  expect_identical(pairs[[2]][[1]], "0.bias")
  expect_identical(lapply(pairs, `[[`, 1), as.list(names(pairs)))
  trained <- Filter(function(pair) pair[[2]]$requires_grad, pairs)
  expect_identical(torch$optim$SGD(trained)$param_groups[[1]]$param_names, c("1.weight", "1.bias"))
  expect_named(pairs[c("1.bias", "0.bias")], c("1.bias", "0.bias"))
  expect_named(pt_import("builtins")$dict(pairs), names(pairs))
  expect_identical(net$named_children()[["1"]]$num_features, 3L)
  expect_identical(as.vector(net$named_buffers()[["1.running_var"]]), c(1, 1, 1))
  expect_named(net$named_modules(), c("", "0", "1"))
  expect_error(pairs[["0.bias"]] <- pt_zeros(3), "would not replace", class = "retorch_error_argument")
  expect_error(for (p in pairs) p$requires_grad <- FALSE, "pair[[2]]$requires_grad", fixed = TRUE)
  expect_error(lapply(pairs, function(p) p$grad), "pair[[2]]$grad", fixed = TRUE)
  expect_error(pairs[["bais"]]$requires_grad <- FALSE, "bais", class = "retorch_error_argument")
})

test_that("text in brackets is a key for any object that takes keys", {
  store <- python_module(
    "class Store:",
    "    def __init__(self): self.held = {}",
    "    def __getitem__(self, key): return self.held[key]",
    "    def __setitem__(self, key, value): self.held[key] = value"
  )$Store
  for (x in list(store(), pt_class("Mine", inherit = store)())) {
    x[["a"]] <- 0.5
    x["b"] <- "text"
    expect_identical(list(x[["held"]], x[["a"]], x["b"]), list(list(a = 0.5, b = "text"), 0.5, "text"))
  }
  group <- torch$optim$SGD(list(pt_ones(1)))$param_groups[[1]]
  group[c("lr", "momentum")] <- c(1, 0.5)
  expect_identical(group[c("lr", "momentum")], list(lr = 1, momentum = 0.5))
  expect_null(holder()$table$inn)
})

test_that("a number that could be a dict's int key or a position is not taken in silence", {
  module <- python_module("labels = {0: 'neg', 1: 'neu', 2: 'pos'}", "def get(): return labels")
  for (labels in list(module$labels, module$get())) {
    expect_warning(labels[[2L]], "as.character(i)", fixed = TRUE, class = "retorch_warning_position")
    expect_error(labels[[0L]], "as.character(i)", fixed = TRUE, class = "retorch_error_argument")
    found <- expect_no_warning(c(labels[["2"]], labels[[2L + 1]], lapply(labels, identity)[[3]]))
    expect_identical(found, rep("pos", 3))
  }
})
