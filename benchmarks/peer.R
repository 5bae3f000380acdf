# Usage: Rscript peer.R PACKAGE FILE CODE [SETUP]. CODE gives numbers from the data `d`, and is
# timed by the protocol of harness.py. SETUP runs once beforehand, and is not timed.
args <- commandArgs(TRUE)
suppressMessages(library(args[1], character.only = TRUE))
d <- data.table::fread(args[2], stringsAsFactors = TRUE, data.table = FALSE)
invisible(eval(parse(text = args[4])))
code <- parse(text = args[3])
answer <- NULL
timed <- function(repeats) {
  spent <- system.time(for (i in seq_len(repeats)) answer <<- as.numeric(eval(code, globalenv())))
  sum(spent[c("user.self", "sys.self")]) / repeats
}
seconds <- timed(1)
if (seconds < 2) seconds <- timed(1)
# R's clock ticks in milliseconds, so short calls are timed in batches.
if (seconds < 0.2) seconds <- median(replicate(3, timed(ceiling(0.1 / max(seconds, 0.002)))))
version <- as.character(packageVersion(args[1]))
record <- list(seconds = seconds, version = version, answer = I(answer))
cat(jsonlite::toJSON(record, auto_unbox = TRUE, digits = NA), "\n")
