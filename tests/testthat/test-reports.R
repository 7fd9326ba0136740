skip_if_not_installed("rmarkdown")
skip_if_not(rmarkdown::pandoc_available())

local_report <- function(name, env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  withr::local_envvar(SNAPSHOT = normalizePath(snapshot_fixture("healthy-h100")), .local_envir = env)
  file.copy(test_path("reports", name), folder)
  file.path(folder, name)
}

# In a fresh process that has not loaded retorch.
rendered <- function(path, formats = "md_document", ...) {
  render <- function(path, formats) {
    vapply(formats, function(format) rmarkdown::render(path, format, quiet = TRUE, envir = new.env()), "")
  }
  callr::r(render, list(path, formats), env = c(callr::rcmd_safe_env(), ...), timeout = 300)
}

text_of <- function(path) paste(readLines(path, encoding = "UTF-8"), collapse = "\n")

test_that("a cached report is the same the second time, without running its chunk", {
  path <- local_report("cached.Rmd")
  first <- text_of(rendered(path))
  expect_match(first, "Inline: sum 5.25, gradient 3, row 0.25, 0.75, 1.25,", fixed = TRUE)
  expect_match(first, "Linked: 5, tag 123.45 in torch.float32.", fixed = TRUE)
  expect_match(first, "stepped *\n *## +TRUE")
  expect_match(first, "view +shifted +other *\n *## +3 +63 +2")
  expect_match(first, "shared +in_python *\n *## +14 +10")
  expect_identical(text_of(rendered(path)), first)
  expect_identical(readLines(file.path(dirname(path), "runs.txt")), c("ran", "ran"))

  skip_if_not(pt_cuda_available(), "the rest needs a real CUDA GPU")
  on_cpu <- text_of(rendered(path, CUDA_VISIBLE_DEVICES = ""))
  expect_match(on_cpu, "<tensor: 2 x 3, float32, cpu")
  expect_match(on_cpu, "view +shifted +other *\n *## +3 +63 +2")
})

test_that("chunk options rule Python's output and the device, in every render of a session", {
  outputs <- rendered(local_report("options.Rmd"), c("md_document", "html_document", "latex_document"))
  for (text in lapply(outputs, text_of)) {
    text <- gsub("&quot;", "\"", text)
    for (wanted in c("## out shown", "## err shown", "warn shown", "Inline: 0.1, 1, 2, 3, TRUE.", "Training on cpu")) {
      expect_match(text, wanted, fixed = TRUE)
    }
    expect_match(text, "afterwards *\n *## +\"cpu\"")
    expect_match(text, "scoped *\n *## +\"meta\"")
    expect_no_match(text, "(out|err|warn) hidden|\033|## [^\n]*(100%|ETA)")
  }
  expect_match(text_of(outputs[[1]]), "attached *\n *## +\"meta\"")
  expect_match(text_of(outputs[[2]]), "&lt;script&gt;alert(1)&lt;/script&gt;(", fixed = TRUE)
  expect_match(text_of(outputs[[2]]), "(&amp;, &lt;b&gt;)", fixed = TRUE)
  # pdflatex knows no tick.
  expect_no_match(text_of(outputs[[3]]), "[^\001-\177]")
})

test_that("the template renders, also where PyTorch does not work", {
  path <- file.path(withr::local_tempdir(), "check-up.Rmd")
  rmarkdown::draft(path, "gpu-check-up", "retorch", edit = FALSE)
  expect_match(text_of(rendered(path)), "Diagnosis.*Devices.*cpu, float32.*Under load")
  broken <- text_of(rendered(path, RETICULATE_PYTHON = "/no/<b>such/python"))
  expect_match(broken, "/no/<b>such/python", fixed = TRUE)
  expect_no_match(broken, "Devices")
})

test_that("Quarto renders the same documents", {
  skip_if(Sys.which("quarto") == "", "needs Quarto")
  quarto <- function(path) {
    processx::run("quarto", c("render", basename(path), "--to", "gfm"), wd = dirname(path), timeout = 300)
    text_of(sub("Rmd$", "md", path))
  }
  path <- local_report("cached.Rmd")
  first <- quarto(path)
  expect_match(first, "Inline: sum 5.25, gradient 3,", fixed = TRUE)
  expect_identical(quarto(path), first)
  expect_identical(readLines(file.path(dirname(path), "runs.txt")), c("ran", "ran"))
  text <- quarto(local_report("options.Rmd"))
  expect_match(text, "out shown.*err shown.*scoped *\n +\"meta\"")
  expect_no_match(text, "(out|err|warn) hidden|\033")
})
