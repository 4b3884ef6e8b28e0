# Writes latent_slopes.json: random slopes of latent within parts, which lavaan fits from version 0.7.
# Run it in this folder: Rscript latent_slopes.R
suppressMessages(library(lavaan))
d <- read.csv("contextual.csv")
d$y <- d$y + (d$x - ave(d$x, d$room)) * (sin(d$room) + cos(d$school)) / 2
i <- seq_len(nrow(d))
holes <- transform(d, x = ifelse(y > 2 & i %% 2 == 0, NA, x), y = ifelse(y <= 2 & i %% 7 == 0, NA, y))

report <- function(model, data, points, ...) {
  fit <- sem(model, data, cluster = "room", integration.ngh = points, ...)
  stopifnot(lavInspect(fit, "converged"))
  free <- subset(parTable(fit), free > 0)
  names <- paste0(free$lhs, free$op, free$rhs, "@", free$level)
  list(llf = c(logLik(fit)), estimate = as.list(setNames(free$est, names)), se = as.list(setNames(free$se, names)))
}

# Naming the variances of x makes it a response, so that its moments are estimated and its holes are kept.
one <- 'level: 1\n y ~ rv("s") * x\n x ~~ x\n level: 2\n y ~ x\n y ~~ s\n x ~~ x\n x ~ 1'

fits <- parallel::mclapply(list(
  fiml = function() report(one, holes, 31, missing = "ml"),
  moderated = function() report(paste(one, "\n y + x + s ~ w2"), d, 31),
  model = function() report(one, d, 31),
  robust = function() report(one, d, 31, estimator = "MLR")
), function(fit) fit(), mc.preschedule = FALSE)
jsonlite::write_json(c(version = format(packageVersion("lavaan")), fits), "latent_slopes.json",
                     auto_unbox = TRUE, digits = 10, pretty = TRUE)
