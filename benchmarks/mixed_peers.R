# Usage: Rscript mixed_peers.R PEER FILE CALL, where CALL fits a model to the data `d`.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
suppressMessages(library(args[1], character.only = TRUE))
d <- read.csv(args[2], stringsAsFactors = TRUE)
fit <- str2lang(args[3])
measure(function() list(llf = as.numeric(logLik(eval(fit)))), args[1])
