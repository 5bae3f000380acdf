# Usage: Rscript multitest_peers.R PEER FILE, where FILE holds the arrays that multitest.py wrote.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
suppressMessages({ library(limma); library(args[1], character.only = TRUE) })

input <- file(args[2], "rb")
size <- readBin(input, "double", 2)
group <- readBin(input, "double", size[1])
true <- readBin(input, "double", size[2]) != 0
expression <- matrix(readBin(input, "double", prod(size)), size[2], size[1])

test <- function() {
  design <- model.matrix(~ group)
  if (args[1] == "sva") {
    capture.output(found <- sva(expression, design, design[, 1, drop = FALSE]))
    if (found$n.sv > 0) design <- cbind(design, found$sv)
  }
  marked <- p.adjust(eBayes(lmFit(expression, design))$p.value[, 2], "BH") <= 0.1
  list(answer = paste(sum(marked & true), "/", sum(marked & !true)))
}
set.seed(0)
measure(test, args[1])
