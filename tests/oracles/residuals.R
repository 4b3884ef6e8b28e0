# Writes residuals.csv (synthetic data) and residuals.json (their fits by nlme). Run it in this folder.
library(nlme)
set.seed(2000)
persons <- 90; visits <- 5
d <- expand.grid(visit = 1:visits, id = 1:persons)
d$site <- (d$id - 1) %/% 5 + 1
d$region <- (d$site - 1) %/% 2 + 1
d$arm <- c("a", "b")[d$id %% 2 + 1]
d$age <- d$visit + runif(nrow(d), -0.4, 0.4)
d$x <- rnorm(nrow(d))
noise <- as.vector(replicate(persons, arima.sim(list(ar = 0.5), visits)))
d$y <- with(d, 1 + 0.3 * visit * (arm == "b") + 0.4 * x + rnorm(9, sd = 1.5)[region] + rnorm(18)[site] +
              rnorm(persons)[id] + rnorm(persons, sd = 0.5)[id] * visit + noise * exp(0.3 * (arm == "b") + 0.1 * x))
d <- d[runif(nrow(d)) < 0.85, ]
d[] <- lapply(d, function(column) if (is.double(column)) round(column, 4) else column)
write.csv(d[sample(nrow(d)), ], "residuals.csv", row.names = FALSE, quote = FALSE)

by_arm <- varIdent(form = ~ 1 | arm); by_visit <- varIdent(form = ~ 1 | visit)
model <- function(ours, random, correlation, weights) list(ours = ours, random = random, correlation = correlation, weights = weights)
models <- list(
  model(list(random = "", correlation = "ar1(visit | id)"), NULL, corAR1(form = ~ visit | id), NULL),
  model(list(random = "", correlation = "ar1(age | id)", variance = "~ x"), NULL, corCAR1(form = ~ age | id), varExp(form = ~ x)),
  model(list(random = "", correlation = "unstructured(visit | id)"), NULL, corSymm(form = ~ visit | id), by_visit),
  model(list(random = "", correlation = "unstructured(visit | id)", variance = "~ arm"), NULL, corSymm(form = ~ visit | id), varComb(by_visit, by_arm)),
  model(list(random = "", variance = "~ arm + x"), NULL, NULL, varComb(by_arm, varExp(form = ~ x))),
  model(list(random = "+ (1 | id)", correlation = "ar1(visit | id)"), ~ 1 | id, corAR1(form = ~ visit | id), NULL),
  model(list(random = "+ (1 + visit | id)", correlation = "ar1(age | id)"), ~ visit | id, corCAR1(form = ~ age | id), NULL),
  model(list(random = "+ (1 + visit | id)", variance = "~ arm"), ~ visit | id, NULL, by_arm),
  model(list(random = "+ (1 | site)", correlation = "unstructured(visit | id)"), ~ 1 | site, corSymm(form = ~ visit | site/id), by_visit),
  model(list(random = "+ (1 | region/site) + (1 + visit | id)", correlation = "ar1(visit | id)", variance = "~ arm"),
        list(region = ~ 1, site = ~ 1, id = ~ visit), corAR1(form = ~ visit | region/site/id), by_arm)
)
fits <- list()
fullest <- min(as.numeric(names(which(table(d$id) == visits))))
for (m in models) for (method in c("REML", "ML")) {
  fixed <- y ~ visit * arm + x
  if (is.null(m$random)) {
    fit <- gls(fixed, d, m$correlation, m$weights, method = method, control = glsControl(msTol = 1e-12, msMaxIter = 500))
  } else {
    fit <- lme(fixed, d, m$random, m$correlation, m$weights, method = method, control = lmeControl(msMaxIter = 500, msMaxEval = 2000))
  }
  sd <- as.numeric(resid(fit) / resid(fit, type = "pearson"))
  sd <- sd[d$id == fullest]
  correlations <- diag(visits)
  if (!is.null(m$correlation)) {
    all <- corMatrix(fit$modelStruct$corStruct)
    correlations <- all[[which(sub(".*/", "", names(all)) == fullest)]]
  }
  fits[[length(fits) + 1]] <- c(m$ours, list(
    reml = method == "REML", llf = as.numeric(logLik(fit)), n_params = attr(logLik(fit), "df"),
    coef = unname(summary(fit)$tTable[, 1]), se = unname(sqrt(diag(vcov(fit)))),
    cov_resid = unname(correlations * outer(sd, sd)), fitted = as.numeric(fitted(fit)[d$id == fullest])
  ))
}
jsonlite::write_json(list(versions = list(nlme = as.character(packageVersion("nlme"))), person = fullest, fits = fits),
                     "residuals.json", auto_unbox = TRUE, digits = 8)
