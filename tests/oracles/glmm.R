# Writes glmm.json: what lme4 and sandwich give. Run from the repository's root.
suppressMessages({ library(lme4); library(sandwich) })
case <- function(name) read.csv(sprintf("tests/cases/%s.csv", name))
tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-9, maxfun = 1e5))

mixed <- function(formula, data, points = 1) {
  fit <- glmer(formula, data, binomial, nAGQ = points, control = tight)
  parts <- as.data.frame(VarCorr(fit), order = "lower.tri")
  list(llf = as.numeric(logLik(fit)), params = unname(fixef(fit)), bse = unname(sqrt(diag(vcov(fit)))),
       varcomp = I(parts$vcov), first_effects = unname(as.matrix(ranef(fit)[[1]])[1:5, , drop = FALSE]))
}

five <- case("binary_5")
two <- case("binary_2")
children <- read.csv("data/examples/guimmun.csv.gz")
children$y <- children$immun == "Y"
logit <- glm(y ~ x * z, binomial, five, control = list(epsilon = 1e-14))
result <- list(
  versions = list(lme4 = packageDescription("lme4")$Version, sandwich = packageDescription("sandwich")$Version),
  laplace_five = mixed(y ~ x * z + (1 + x | g), five),
  laplace_two = mixed(y ~ x * z + (1 + x | g), two),
  laplace_independent = mixed(y ~ x * z + (1 + x || g), five),
  three_points = mixed(y ~ x * z + (1 | g), five, 3),
  intercept = mixed(y ~ x * z + (1 | g), five, 25),
  children = mixed(y ~ kid2p + rural + pcInd81 + (1 | mom), children, 50),
  logit = list(params = unname(coef(logit)), llf = as.numeric(logLik(logit)),
               model = unname(sqrt(diag(vcov(logit)))),
               cluster = unname(sqrt(diag(vcovCL(logit, five$g, type = "HC0", cadjust = TRUE)))))
)
jsonlite::write_json(result, "tests/oracles/glmm.json", auto_unbox = TRUE, digits = NA, pretty = TRUE)
