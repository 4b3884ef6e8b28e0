# Writes restricted.csv (synthetic data) and restricted.json (their fits by glmmTMB with REML). Run it in this folder.
suppressMessages(library(glmmTMB))
set.seed(2018)
cells <- expand.grid(sex = c("f", "m"), race = c("a", "b", "c"), education = paste0("e", 1:4))
cell <- rep(1:24, sample(10:30, 24, replace = TRUE))
n <- length(cell)
d <- data.frame(cells[cell, ], cell = cell, block = (cell - 1) %/% 3 + 1, area = sample(10, n, replace = TRUE), x = round(rnorm(n), 3))
linear <- with(d, -0.4 + 0.5 * (sex == "m") + (0.4 + rnorm(24, sd = 0.7)[cell]) * x + rnorm(24, sd = 0.6)[cell] +
                 rnorm(8, sd = 0.6)[block] + rnorm(10, sd = 0.6)[area])
d$event <- rbinom(n, 1, plogis(linear))
d$count <- rnbinom(n, size = 3, mu = exp(linear / 2 + 1))
d$trials <- sample(5, n, replace = TRUE)
d$hits <- rbinom(n, d$trials, plogis(linear))
write.csv(d, "restricted.csv", row.names = FALSE, quote = FALSE)

models <- list(
  c("event ~ sex + race + education + (1 | sex:race:education)", "binomial", "logit"),
  c("event ~ sex + x + (1 + x | cell)", "binomial", "logit"),
  c("event ~ sex + x + (1 | cell) + (1 | area)", "binomial", "logit"),
  c("cbind(hits, trials - hits) ~ sex + x + (1 | block/cell)", "binomial", "probit"),
  c("count ~ sex + x + offset(log(trials)) + (1 | cell)", "poisson", "log"),
  c("count ~ sex + x + (1 | cell)", "negbin", "log")
)
fits <- lapply(models, function(m) {
  family <- switch(m[2], binomial = binomial(m[3]), poisson = poisson(), negbin = nbinom2())
  fit <- glmmTMB(as.formula(m[1]), d, family, REML = TRUE)
  spreads <- unlist(lapply(VarCorr(fit)$cond, function(v) v[lower.tri(v, diag = TRUE)]))
  list(formula = m[1], family = m[2], link = m[3], llf = as.numeric(logLik(fit)), coef = unname(fixef(fit)$cond),
       se = unname(sqrt(diag(vcov(fit)$cond))), others = I(sort(unname(c(spreads, if (m[2] == "negbin") 1 / sigma(fit))))))
})
jsonlite::write_json(list(versions = list(glmmTMB = as.character(packageVersion("glmmTMB"))), fits = fits),
                     "restricted.json", auto_unbox = TRUE, digits = 8)
