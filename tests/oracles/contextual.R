# Writes contextual.csv (synthetic, unbalanced, with singletons) and what lme4, lavaan and OpenMx make of it.
# Run it in this folder: Rscript contextual.R
suppressMessages({library(lme4); library(lavaan); library(OpenMx)})
set.seed(20230630)
school_of <- rep(1:40, sample(1:8, 40, TRUE))
room <- rep(seq_along(school_of), sample(c(1, 1:12), length(school_of), TRUE))
school <- school_of[room]
n <- length(room)
at <- function(index, sd) rnorm(max(index), sd = sd)[index]
w1 <- rbinom(n, 1, 0.5); w2 <- at(room, 1); w3 <- at(school, 1)
x1 <- rnorm(n); x2 <- at(room, 0.7); x3 <- at(school, 0.7)
d <- data.frame(school, room, w1, w2, w3,
  x = x1 + x2 + x3 + 0.3 * w1 + 0.2 * w2 + 0.3 * w3,
  v = rnorm(n) + 0.3 * x1 + at(room, 0.8) + at(school, 0.6) + 0.3 * x3,
  y = 1 + 0.2 * x1 + 0.5 * x2 - 0.4 * x3 + 0.3 * w1 - 0.2 * w2 + 0.3 * w3 +
    rnorm(n) + at(room, 0.6) + at(school, 0.7))
d <- round(d, 4)
write.csv(d, "contextual.csv", row.names = FALSE)

report <- function(llf, estimate, se) list(llf = as.numeric(llf), estimate = as.list(estimate), se = as.list(se))

# Manifest, three levels. lme4's errors ignore the information shared with the variances.
d$l1 <- d$x - ave(d$x, room); d$l2 <- ave(d$x, room) - ave(d$x, school); d$l3 <- ave(d$x, school) - mean(d$x)
fit <- lmer(y ~ l1 + l2 + l3 + w1 + w2 + w3 + (1 | school) + (1 | room), d, REML = FALSE,
  control = lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10)))
terms <- c("Intercept", "x[L1]", "x[L2]", "x[L3]", "w1", "w2", "w3")
manifest <- report(logLik(fit), setNames(fixef(fit), terms), setNames(sqrt(diag(vcov(fit))), terms))
manifest$variances <- setNames(as.list(as.data.frame(VarCorr(fit))$vcov), c("room", "school", "Residual"))

# Two levels, with MLR. lavaan 0.6.14's robust error of a level-1 term changes with that term's origin,
# and agrees with clubSandwich only if it is centred. So it is.
mlr <- function(model, terms) {
  fit <- sem(model, transform(d, w1 = w1 - mean(w1)), cluster = "room", estimator = "MLR")
  report(logLik(fit), setNames(coef(fit)[names(terms)], terms),
    setNames(sqrt(diag(vcov(fit)))[names(terms)], terms))
}
latent_two <- mlr("level: 1\n y ~ a*x + b*v + c*w1\n x ~ w1\n v ~ w1\n x ~~ v
  level: 2\n y ~ e*x + f*v + g*w2\n x ~ w2\n v ~ w2\n x ~~ v",
  c(a = "x[L1]", b = "v[L1]", c = "w1", e = "x[L2]", f = "v[L2]", g = "w2"))
d$m2 <- ave(d$x, room) - mean(d$x)
manifest_two <- mlr("level: 1\n y ~ a*l1 + c*w1\n level: 2\n y ~ e*m2 + g*w2",
  c(a = "x[L1]", c = "w1", e = "x[L2]", g = "w2"))

# Latent, three levels, with a further term at each. The terms enter as definition variables.
level <- function(k, data, key = NULL, above = NULL, join = NULL) {
  parts <- paste0(c("X", "Y"), k); w <- paste0("W", k); name <- paste0("level", k)
  below <- if (k == 1) c("x", "y") else c()
  paths <- list(
    mxPath(parts, arrows = 2, values = 0.5, labels = paste0(c("varx", "vary"), k)),
    mxPath(parts[1], parts[2], values = 0, labels = paste0("slope", k)),
    mxPath("one", w, free = FALSE, labels = paste0("data.w", k)),
    mxPath(w, parts, values = 0, labels = paste0(c("path", "effect"), k)))
  if (k == 1) {
    sources <- list(parts, c("level2.SX", "level2.SY"))
    paths <- c(paths, mxPath(parts, below, free = FALSE, values = 1), mxPath("one", below),
      mxPath(sources[[2]], below, free = FALSE, values = 1, joinKey = join))
  }
  if (k == 2) paths <- c(paths, mxPath(parts, c("SX", "SY"), free = FALSE, values = 1),
    mxPath(c("level3.X3", "level3.Y3"), c("SX", "SY"), free = FALSE, values = 1, joinKey = join))
  mxModel(name, type = "RAM", above, manifestVars = below, latentVars = c(parts, w, if (k == 2) c("SX", "SY")),
    if (is.null(key)) mxData(data, "raw") else mxData(data, "raw", primaryKey = key), paths)
}
d$school <- as.integer(d$school); d$room <- as.integer(d$room)
model <- level(3, unique(d[c("school", "w3")]), "school")
model <- level(2, unique(d[c("room", "school", "w2")]), "room", model, "school")
model <- level(1, d[c("room", "w1", "x", "y")], NULL, model, "room")
# OpenMx's shortcuts for like rows give a wrong likelihood when the rows differ in a definition variable.
model$expectation$.rampartCycleLimit <- 0L
model$expectation$.useSufficientSets <- FALSE
fit <- mxRun(mxRun(model, silent = TRUE), silent = TRUE)
terms <- c(slope1 = "x[L1]", slope2 = "x[L2]", slope3 = "x[L3]", effect1 = "w1", effect2 = "w2", effect3 = "w3",
  vary1 = "Residual", vary2 = "room", vary3 = "school", varx1 = "var(x[L1])", varx2 = "var(x[L2])", varx3 = "var(x[L3])")
latent <- report(-fit$output$minimum / 2, setNames(coef(fit)[names(terms)], terms),
  setNames(fit$output$standardErrors[names(terms), 1], terms))

versions <- sapply(c("lme4", "lavaan", "OpenMx"), function(p) as.character(packageVersion(p)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, lme4_manifest = manifest, lavaan_latent = latent_two,
  lavaan_manifest = manifest_two, openmx_latent = latent), "contextual.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
