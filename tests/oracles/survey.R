# Writes survey.csv (a synthetic sample) and survey.json (its replicates' factors by unit, and fits by survey).
# Run it in this folder.
suppressMessages(library(survey))
options(survey.replicates.mse = TRUE)
set.seed(1990)
units <- data.frame(stratum = rep(1:10, each = 2), psu = 1:2)
unit <- rep(1:20, sample(8:16, 20, replace = TRUE))
n <- length(unit)
d <- data.frame(units[unit, ], unit = unit, x = rnorm(n), kind = sample(c("a", "b"), n, replace = TRUE))
d$band <- c(1, 1, 1, 2, 2, 3, 3, 3, 3, 3)[d$stratum]  # larger strata, of unequal size
d$population <- c(9, 30, 10)[d$band]
d$w <- round(runif(20, 10, 40)[unit] * runif(n, 1, 2), 2)
linear <- 0.5 * d$x + rnorm(10)[d$stratum] / 2 + rnorm(20)[unit] * (0.6 + 0.3 * d$x)
d$y <- round(linear + rnorm(n), 3)
d$x <- round(d$x, 3)
d$event <- rbinom(n, 1, plogis(linear))
d$count <- rpois(n, exp(linear / 2))
d$part <- ifelse(d$unit %in% c(3, 14) | runif(n) < 0.2, NA, d$y)  # a domain that misses two units
write.csv(d, "survey.csv", row.names = FALSE, quote = FALSE)

paired <- svydesign(~ psu, strata = ~ stratum, weights = ~ w, data = d, nest = TRUE)
banded <- svydesign(~ unit, strata = ~ band, weights = ~ w, fpc = ~ population, data = d)
flat <- svydesign(~ unit, weights = ~ w, data = d)
zones <- sapply(1:10, function(h) ifelse(d$stratum == h, 2 * (d$psu == 1), 1))
designs <- list(
  paired = paired, banded = banded, flat = flat,
  rows = svydesign(~ 1, strata = ~ band, weights = ~ w, data = d),
  jkn = as.svrepdesign(banded, "JKn"), brr = as.svrepdesign(paired, "BRR"),
  fay = as.svrepdesign(paired, "Fay", fay.rho = 0.5), jk1 = as.svrepdesign(flat, "JK1"),
  bootstrap = as.svrepdesign(paired, "subbootstrap", replicates = 30),
  jk2 = suppressWarnings(svrepdesign(data = d, weights = ~ w, repweights = zones * d$w, type = "JK2"))
)
models <- list(gaussian = y ~ x + kind, gaussian = part ~ x, binomial = event ~ x + kind, poisson = count ~ x)
families <- list(gaussian = gaussian(), binomial = quasibinomial(), poisson = quasipoisson())
found <- lapply(designs, function(design) {
  fits <- lapply(seq_along(models), function(j) {
    fit <- do.call(svyglm, list(models[[j]], design, family = families[[names(models)[j]]], control = glm.control(1e-12)))
    list(formula = deparse(models[[j]]), family = names(models)[j], coef = unname(coef(fit)), cov = unname(vcov(fit)[, ]),
         df = degf(fit$survey.design))
  })
  factors <- if (inherits(design, "svyrep.design")) unname(weights(design, "analysis") / d$w)[!duplicated(unit), ]
  list(fits = fits, factors = factors)
})
jsonlite::write_json(list(versions = list(survey = as.character(packageVersion("survey"))), designs = found),
                     "survey.json", auto_unbox = TRUE, digits = I(10), null = "null")
