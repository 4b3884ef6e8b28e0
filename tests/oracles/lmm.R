# Writes lmm.csv (synthetic data) and lmm.json (their fits by lme4 and lmerTest). Run it in this folder.
suppressMessages(library(lmerTest))
set.seed(2008)
school <- rep(1:24, sample(2:5, 24, replace = TRUE))
room <- rep(seq_along(school), sample(c(1, 3:11), length(school), replace = TRUE))
n <- length(room)
d <- data.frame(school = school[room], room = room, x = rnorm(n, 2), v = rnorm(n), u = runif(n, -2, 2),
                kind = sample(c("a", "b", "c"), n, replace = TRUE), weight = runif(n, 0.4, 3))
d$z <- rnorm(24)[d$school]
by_school <- function(sd) rnorm(24, sd = sd)[d$school]
by_room <- function(sd) rnorm(length(school), sd = sd)[d$room]
d$y <- with(d, 1 + 0.3 * x * z + 0.2 * (kind == "b") + by_school(1) + by_school(0.5) * x + by_room(0.9) +
              by_room(0.5) * v + by_room(0.4) * u + by_room(0.4) * x + rnorm(n, sd = 0.6))
d[] <- lapply(d, function(column) if (is.double(column)) round(column, 4) else column)
write.csv(d, "lmm.csv", row.names = FALSE, quote = FALSE)

formulas <- c(
  "y ~ x + kind + (1 | room)",
  "y ~ 0 + x + (0 + x | room)",
  "y ~ x * z + (1 + x | school)",
  "y ~ x * z + (1 + x || school)",
  "y ~ x + v + u + (1 + x + v + u | room)",
  "y ~ x + v + (1 + x | room) + (0 + v | room)",
  "y ~ x + z + (1 | school/room)",
  "y ~ x * z + (1 + x | school) + (1 | school:room)",
  "y ~ x + v + (1 + v | room) + (1 | school)",
  "y ~ x * z + v + (1 + x | school) + (1 + v + u || room)",
  "y ~ v + (1 + v | school)"
)
control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5))
fits <- list()
for (formula in formulas) for (reml in c(TRUE, FALSE)) {
  fit <- suppressMessages(lmer(as.formula(formula), d, REML = reml, control = control))
  table <- coef(summary(fit))
  effects <- as.data.frame(ranef(fit))
  fits[[length(fits) + 1]] <- list(
    formula = formula, reml = reml, llf = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    singular = isSingular(fit), coef = I(unname(table[, 1])), se = I(unname(table[, 2])),
    df = I(unname(table[, 3])), varcomp = sort(as.data.frame(VarCorr(fit))$vcov),
    fitted = unname(fitted(fit))[seq(1, n, 40)], effects_rms = sqrt(mean(effects$condval^2)),
    effects_se_rms = sqrt(mean(effects$condsd^2))
  )
}
versions <- sapply(c("lme4", "lmerTest"), function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, fits = fits), "lmm.json", auto_unbox = TRUE, digits = 9, pretty = TRUE)
