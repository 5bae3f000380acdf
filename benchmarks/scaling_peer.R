# Usage: Rscript scaling_peer.R PACKAGE FILE CODE, where CODE gives numbers from the data `d`.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
suppressMessages(library(args[1], character.only = TRUE))
d <- data.table::fread(args[2], stringsAsFactors = TRUE, data.table = FALSE)
code <- parse(text = args[3])
measure(function() list(answer = I(as.numeric(eval(code)))), args[1])
