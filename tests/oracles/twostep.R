# Writes twostep.json: synthetic data, and what metafor, ordinal, sandwich and stats make of them.
# Run from this folder: Rscript twostep.R
suppressMessages({library(metafor); library(ordinal); library(sandwich); library(jsonlite); library(mlmRev)})
set.seed(2024)

units <- data.frame(gdp = round(runif(24, 5, 45), 2), bloc = rep(c("east", "north", "west"), 8),
                    se = round(runif(24, 0.05, 0.4), 3), region = rep(1:6, each = 4))
units$slope <- round(1 - 0.02 * units$gdp + rnorm(24, sd = sqrt(0.06 + units$se^2)), 4)
meta <- function(mods, data = units, ...) {
  fit <- rma(slope, sei = se, mods = mods, data = data, method = "HE", test = "knha", ...)
  list(coef = c(coef(fit)), se = fit$se, p = fit$pval, sigma2 = fit$tau2)
}
# metafor centres the outcome before its HE estimate, which is harmless only with a constant.
# Without one, it is given sigma2 by the paper's formula.
Z <- cbind(units$gdp)
trace <- sum(diag(solve(crossprod(Z), t(Z) %*% diag(units$se^2) %*% Z)))
through_zero <- (deviance(lm(slope ~ 0 + gdp, units)) - sum(units$se^2) + trace) / 23
full <- rma(slope, sei = se, mods = ~gdp, data = units, method = "HE", test = "knha")
weighted <- lm(slope ~ gdp, units, weights = 1 / (full$tau2 + se^2))
errors <- function(v) unname(sqrt(diag(v)))
predicted <- predict(full, newmods = c(10, 40))

schools <- do.call(rbind, lapply(split(Hsb82, Hsb82$school), function(s) {
  b <- coef(summary(lm(mAch ~ ses, s)))["ses", ]
  data.frame(slope = b[[1]], se = b[[2]], catholic = s$sector[1] == "Catholic", meanses = s$meanses[1])
}))

rows <- data.frame(g = rep(c("a", "b"), each = 120), x = round(rnorm(240), 3), f = sample(c("p", "q", "r"), 240, TRUE),
                   w = round(runif(240, 0.3, 3), 2), psu = rep(1:24, each = 10))
rows$y <- findInterval(0.8 * rows$x + 0.5 * (rows$f == "q") + rlogis(240), c(-1, 0.2, 1.5)) + 1
ordered_fit <- function(s, link, w) {
  fit <- clm(factor(y) ~ x + f, data = s, weights = w, link = link, control = list(gradTol = 1e-10))
  order <- c(names(fit$beta), names(fit$alpha))
  list(coef = unname(coef(fit)[order]), se = errors(vcov(fit)[order, order]), ll = c(logLik(fit)))
}
ordered <- function(link, weighted) lapply(split(rows, rows$g), function(s) {
  s$w <- if (weighted) s$w / mean(s$w) else 1
  ordered_fit(s, link, s$w)
})

write_json(list(
  versions = c(list(R = R.version.string), sapply(c("metafor", "ordinal", "sandwich"),
                                                  function(p) as.character(packageVersion(p)), simplify = FALSE)),
  units = units,
  fgls1 = list("1" = meta(~1), "gdp" = meta(~gdp), "gdp + bloc" = meta(~ gdp + bloc),
               "0 + gdp" = meta(~ 0 + gdp, tau2 = through_zero)),
  errors = list(robust = errors(vcovHC(weighted, "HC1")), hc2 = errors(vcovHC(weighted, "HC2")),
                hc3 = errors(vcovHC(weighted, "HC3")), cluster = errors(vcovCL(weighted, ~region, type = "HC1"))),
  predicted = list(fit = predicted$pred, se = predicted$se, lower = predicted$ci.lb, upper = predicted$ci.ub),
  without = t(sapply(1:24, function(j) meta(~gdp, units[-j, ])$coef)),
  hsb82 = meta(~ catholic + meanses, schools),
  rows = rows,
  ologit = ordered("logit", FALSE), oprobit = ordered("probit", FALSE), weighted_oprobit = ordered("probit", TRUE),
  dfbetas = unname(unlist(lapply(split(rows, rows$g), function(s) dfbetas(lm(y ~ x + f, s))[, "x"])))
), "twostep.json", digits = NA, auto_unbox = TRUE, dataframe = "columns")
