# Writes systems.csv (synthetic and unbalanced) and systems_lavaan.json: items, mediation and outcomes of groups.
# Run it in this folder: Rscript systems_lavaan.R
suppressMessages(library(lavaan))
set.seed(2009)
school_of <- rep(1:36, sample(2:5, 36, TRUE))
room <- rep(seq_along(school_of), sample(1:8, length(school_of), TRUE))
school <- school_of[room]
n <- length(room)
parts <- function(sd) cbind(rnorm(n, sd = sd[1]), rnorm(max(room), sd = sd[2])[room], rnorm(36, sd = sd[3])[school])
w <- parts(c(1, 1, 1))
x <- parts(c(1, 0.8, 0.8)) + 0.3 * w
m <- x %*% diag(c(0.3, 0.6, -0.4)) + parts(c(1, 0.7, 0.7)) + 0.2 * w
y <- x %*% diag(c(0.2, -0.3, 0.4)) + m %*% diag(c(0.4, 0.7, 0.5)) + parts(c(1, 0.6, 0.7)) - 0.2 * w
item <- function(of, loading) 3 + rowSums(loading * of + parts(c(0.7, 0.4, 0.5)))
d <- round(data.frame(school, room, w1 = w[, 1] - mean(w[, 1]), w2 = w[, 2], w3 = w[, 3],
  x = rowSums(x), m = rowSums(m), y = rowSums(y),
  x1 = item(x, 1), x2 = item(x, 0.8), x3 = item(x, 1.2), y1 = item(y, 1), y2 = item(y, 0.7), y3 = item(y, 0.9),
  m2 = rowSums(m[, 2:3]), t2 = rowSums(y[, 2:3]), t3 = y[, 3]), 3)
write.csv(d, "systems.csv", row.names = FALSE)
i <- seq_len(n)
holes <- transform(d, x1 = ifelse(i %% 5 == 0, NA, x1), x3 = ifelse(y > 1 & i %% 2 == 0, NA, x3), m = ifelse(i %% 7 == 0, NA, m))

report <- function(within, between, data = d, ...) {
  fit <- sem(paste("level: 1\n", within, "\nlevel: 2\n", between), data, cluster = "room", ...)
  stopifnot(lavInspect(fit, "converged"))
  rows <- subset(parTable(fit), (free > 0 & op != "~1") | op == ":=")
  names <- ifelse(rows$op == ":=", rows$lhs, paste0(rows$lhs, rows$op, rows$rhs, "@", rows$level))
  list(llf = c(logLik(fit)), estimate = as.list(setNames(rows$est, names)), se = as.list(setNames(rows$se, names)))
}
both <- function(model, ...) report(model, model, ...)
fx <- "fx =~ x1 + l2 * x2 + l3 * x3\n"
fy <- "fy =~ y1 + k2 * y2 + k3 * y3\n"
mediation <- function(k, more = "") gsub("#", k, paste("m ~ a# * x\n y ~ b# * m + c# * x\n x ~~ x\n", more))
effects <- function(k) gsub("#", k, "\n indirect# := a# * b#\n total# := a# * b# + c#")

fits <- list(
  items = both(paste(fx, "y ~ fx")),
  items_of_both = both(paste(fx, fy, "fy ~ fx"), estimator = "MLR"),
  items_fiml = both(paste(fx, "m ~ fx\n y ~ m + fx"), holes, missing = "ml"),
  one_one_one = report(mediation(1, "x + m + y ~ w1"), paste(mediation(2, "x + m + y ~ w2"), effects(1), effects(2)), estimator = "MLR"),
  two_one_one = report("y ~ m\n m ~~ m", paste("m ~ a2 * w2\n y ~ b2 * m + c2 * w2", effects(2))),
  two_two_one = report("y ~~ y", paste("m2 ~ a2 * w2\n y ~ b2 * m2 + c2 * w2", effects(2))),
  parallel = both("m + x1 ~ x\n m ~~ x1\n y ~ m + x1\n x ~~ x"),
  of_groups = report("x ~~ m", "t2 ~ x + m + w2\n x + m ~ w2\n x ~~ m", estimator = "MLR"),
  of_groups_by_items = report(paste(fx, "m ~ fx"), paste(fx, "m ~ fx\n t2 ~ m + fx")))
jsonlite::write_json(c(version = format(packageVersion("lavaan")), fits), "systems_lavaan.json",
  auto_unbox = TRUE, digits = 8)
