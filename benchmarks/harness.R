# The protocol of harness.py, for peers in R. `call` returns a named list of answers.
measure <- function(call, package) {
  answers <- NULL
  timed <- function(repeats) {
    spent <- system.time(for (i in seq_len(repeats)) answers <<- call())
    sum(spent[c("user.self", "sys.self")]) / repeats
  }
  seconds <- timed(1)
  if (seconds < 5) seconds <- timed(1)
  # R's clock ticks in milliseconds, so short calls are timed in batches.
  if (seconds < 0.5) seconds <- median(replicate(5, timed(ceiling(0.2 / max(seconds, 0.002)))))
  record <- c(list(seconds = seconds, version = as.character(packageVersion(package))), answers)
  cat(jsonlite::toJSON(record, auto_unbox = TRUE, digits = NA), "\n")
}
