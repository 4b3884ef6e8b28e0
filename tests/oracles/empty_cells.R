# lme4 on two factors with an empty cell (synthetic data). Run from the repository's root:
#   Rscript tests/oracles/empty_cells.R
suppressMessages({library(lme4); library(jsonlite)})
d <- read.csv("tests/cases/empty_cell.csv")
result <- function(m) list(
  llf = as.numeric(logLik(m)), coef = unname(fixef(m)), se = unname(sqrt(diag(as.matrix(vcov(m)))))
)
writeLines(toJSON(list(
  version = paste(R.version.string, "and lme4", packageVersion("lme4")),
  linear = result(lmer(y ~ f * h + (1 | g), d)),
  empty_base = result(lmer(y ~ f * h + (1 | g), transform(d, f = relevel(factor(f), "c")))),
  logistic = result(glmer(y > 0 ~ f * h + (1 | g), d, binomial, nAGQ = 25))
), digits = 10, auto_unbox = TRUE, pretty = TRUE), "tests/oracles/empty_cells.json")
