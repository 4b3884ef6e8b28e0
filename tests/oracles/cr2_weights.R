# Writes cr2_weights.json: clubSandwich's CR2 for two weighted fits of weights.json. Run it in this folder.
# clubSandwich takes no weighted lmer fit, but it takes any regression of metafor with a weight matrix W and a
# covariance V. Both are built here from WeMix's variances, and the coefficients are checked against WeMix's.
suppressMessages({library(metafor); library(clubSandwich)})
wemix <- jsonlite::read_json("weights.json", simplifyVector = TRUE)
d <- read.csv("lmm.csv")
d <- d[order(d$school, d$room), ]
d$w_school <- 1 + d$school %% 4
d$w_room <- d$w_school * (1 + d$room %% 3 / 2)
d$w <- d$w_room * d$weight
scaled <- function(w, group) w / ave(w, group)
first <- !duplicated(d$room)
room_in_school <- scaled(d$w_room[first], d$school[first])[match(d$room, d$room[first])]
same <- function(group) outer(group, group, "==")

cr2 <- function(V, weighted_V, coefficients) {
  fit <- rma.mv(y, V = V, W = solve(weighted_V), mods = ~ x + z, data = d)
  stopifnot(max(abs(coef(fit) - coefficients)) < 1e-5)
  found <- coef_test(fit, vcov = "CR2", cluster = d$school, test = "Satterthwaite")
  joint <- Wald_test(fit, constrain_zero(2:3), vcov = "CR2", cluster = d$school, test = "HTZ")
  list(se = found$SE, df = found$df, joint_F = joint$Fstat, joint_df = joint$df_denom)
}
v <- wemix$two$variances  # intercept, slope, their covariance, residual
Z <- cbind(1, d$x)
schools <- Z %*% matrix(v[c(1, 3, 3, 2)], 2) %*% t(Z) * same(d$school)
two <- cr2(schools + diag(v[4], nrow(d)), (schools + diag(v[4] / scaled(d$w, d$school))) / d$w_school, wemix$two$coef)
v <- wemix$three$variances  # rooms, schools, residual
rooms <- v[1] * same(d$room)
schools <- v[2] * same(d$school)
three <- cr2(
  schools + rooms + diag(v[3], nrow(d)),
  (schools + (rooms + diag(v[3] / scaled(d$w, d$room))) / room_in_school) / d$w_school,
  wemix$three$coef
)
versions <- lapply(c(clubSandwich = "clubSandwich", metafor = "metafor"), function(p) as.character(packageVersion(p)))
jsonlite::write_json(list(two = two, three = three, versions = versions), "cr2_weights.json", digits = 9, auto_unbox = TRUE, pretty = TRUE)
