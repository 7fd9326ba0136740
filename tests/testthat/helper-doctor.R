evidence_of <- function(report, id) report$checks$evidence[report$checks$id == id]

snapshot_fixture <- function(name) testthat::test_path("fixtures", "snapshots", paste0(name, ".json"))

# Keeps a real machine's snapshot, for fixtures/snapshots, when tools/test-on-gpu-host asks for it.
record_snapshot <- function(report, name) {
  folder <- Sys.getenv("RETORCH_SNAPSHOTS")
  if (nzchar(folder)) pt_snapshot(file.path(folder, paste0(name, ".json")), report)
}
